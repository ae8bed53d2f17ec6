//! Tasks that write, or ask for names, as fast as they can.

use std::{
    io::{Read, Write},
    net::{TcpStream, UdpSocket},
    os::unix::net::UnixStream,
    time::Duration,
};

use muster_lab::{PATIENCE, wait_for};
use muster_model::log::LogRecord;

use super::during;
use crate::as_root::machine::Machine;

/// For the address of `calm`.
const QUESTION: &[u8] = b"\0\x01\x01\0\0\x01\0\0\0\0\0\0\x04calm\0\0\x01\0\x01";

#[test]
fn a_task_that_outruns_the_log_rate_is_held_back_and_loses_nothing() {
    let Some(machine) = Machine::start() else { return };
    // Each NUL takes six bytes in a record.
    machine.deploy(
        "
        services:
          loud:
            <<: *idle
            command: sh -c 'head -c 10000000 /dev/zero; echo end; exec sleep 3600'
            logging: {options: {max-size: '-1'}}
        ",
    );
    let file = machine.data_dir().join("tasks").join(machine.task("app_loud").id);
    let log = wait_for("the last line", || {
        let log = std::fs::read_to_string(file.join("1-json.log")).ok()?;
        (log.ends_with('\n') && log.lines().next_back()?.contains("end\\n")).then_some(log)
    });
    let records: Vec<LogRecord> = log.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    assert_eq!(records.iter().map(|it| it.log.len()).sum::<usize>(), 10_000_004);
    // 57 MiB at 16 a second, after a burst of one second. A busy machine only makes it longer.
    let took = records[records.len() - 1].time.since(records[0].time).duration();
    assert!(took > Duration::from_secs(2), "{took:?}");
}

#[test]
fn a_task_that_floods_its_log_and_the_resolver_keeps_no_other_from_either() {
    let Some(machine) = Machine::start() else { return };
    machine.deploy(
        "
        services:
          loud: {<<: *idle, command: ['yes'], logging: {options: {max-size: 1m}}}
          calm: {<<: *idle, command: sh -c 'echo heard; exec sleep 3600'}
        ",
    );
    let [loud, calm] = ["app_loud", "app_calm"].map(|service| machine.task(service));
    let resolver = machine.inside(&calm, "awk '/^nameserver/ {print $2}' /etc/resolv.conf");
    let resolver = format!("{}:53", resolver.success().trim());

    let mut stalled = UnixStream::connect(machine.socket()).unwrap();
    stalled.write_all(b"GET /api/v1/logs/app_loud?follow=true HTTP/1.1\r\n\r\n").unwrap();
    let (socket, _silent) = machine.host.in_network_of(loud.pid.unwrap(), || {
        // More than the resolver takes of all tasks together.
        let silent = Vec::from_iter((0..500).map(|_| TcpStream::connect(&resolver).unwrap()));
        (UdpSocket::bind("0.0.0.0:0").unwrap(), silent)
    });
    socket.connect(&resolver).unwrap();
    let flood = |is_over: &(dyn Fn() -> bool + Sync)| {
        (0..5_000_000).take_while(|_| !is_over()).for_each(|_| drop(socket.send(QUESTION)));
    };
    during(flood, || {
        let connect = || TcpStream::connect(&resolver).unwrap();
        let mut stream = machine.host.in_network_of(calm.pid.unwrap(), connect);
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(&[&[0, QUESTION.len() as u8], QUESTION].concat()).unwrap();
        let mut head = [0; 10];
        stream.read_exact(&mut head).unwrap();
        assert_eq!(head[8..], [0, 1], "the answer has one record");
        wait_for("an answer over UDP", || !machine.resolve(&calm, "calm").is_empty());
        machine.wait_for_log("app_calm", "heard");
        machine.run(&["scale", "app_calm=2"]).success();
    });
    machine.run(&["rm", "app"]).success();
}
