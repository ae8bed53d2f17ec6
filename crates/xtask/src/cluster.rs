//! Five nodes on this machine, with a prompt for commands and faults.
//!
//! Invariant: all of it lives in test hosts, so nothing is left however this process ends.

use std::io::{BufRead, Write};
use std::path::{Path, PathBuf};

use muster_lab::{Cluster, Image, Member};

use crate::{Result, require};

const IMAGE: &str = "localhost:5000/busybox:1";

const HELP: &str = "  NODE COMMAND...   run `muster COMMAND...` on that node
  cut NODE          lose all its packets
  mute NODE PEER    lose those that it sends to PEER
  split NODE...     part these nodes from the rest
  heal              undo those three
  pause NODE        freeze its daemon; `resume NODE` thaws it
  kill NODE         kill its daemon, while its tasks run on
  off NODE          cut its power; only its disk is left
  on NODE           start it again after `kill` or `off`
  renumber NODE     start it again at a new address
  log NODE          show what its daemon has logged
  help, quit        Ctrl-C and Ctrl-D also end the cluster and remove all of it";

#[derive(clap::Args)]
pub struct Options {
    /// The muster binary
    #[arg(long, default_value = "target/release/muster")]
    pub muster: PathBuf,
}

pub fn run(options: &Options, input: impl BufRead) -> Result<()> {
    require(&[])?;
    if !options.muster.is_file() {
        return Err(format!("{} is not there; build it first", options.muster.display()).into());
    }
    println!("Starting three managers and two workers, each on a test host with no route out.\n");
    let mut trial = Trial::start(&options.muster)?;
    trial.obey("m1 node ls")?;
    trial.introduce();

    let mut lines = input.lines();
    loop {
        print!("\ncluster> ");
        std::io::stdout().flush()?;
        match lines.next().transpose()?.as_deref().map(str::trim) {
            None | Some("quit" | "exit") => break,
            Some(line) => trial.obey(line).unwrap_or_else(|error| eprintln!("error: {error}")),
        }
    }
    drop(trial);
    println!("\nThe cluster is gone.");
    Ok(())
}

pub struct Trial(Cluster);

impl Trial {
    pub fn start(muster: &Path) -> Result<Self> {
        let trial = Self(Cluster::start(muster, 3, 2));
        trial.0.load(&Image::busybox(IMAGE));
        let stack = format!(
            "name: hello
services:
  clock:
    image: {IMAGE}
    pull_policy: never
    command: [sh, -c, 'while date; do sleep 5; done']
    stop_signal: SIGKILL
    deploy:
      replicas: 5
"
        );
        std::fs::write(trial.example(), stack)?;
        Ok(trial)
    }

    /// A stack file that runs the image which the nodes hold.
    pub fn example(&self) -> PathBuf {
        self.0.dir().join("hello.yaml")
    }

    /// Carries out a line typed at the prompt.
    pub fn obey(&mut self, line: &str) -> Result<()> {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [] => {}
            ["help"] => println!("{HELP}"),
            ["heal"] => self.0.heal(),
            ["cut", name] => self.member(name)?.cut(),
            ["pause", name] => self.member(name)?.pause(),
            ["resume", name] => self.member(name)?.resume(),
            ["kill", name] => self.member(name)?.kill(),
            ["off", name] => self.member(name)?.power_off(),
            ["log", name] => print!("{}", self.member(name)?.log()),
            ["on", name] if self.member(name)?.is_serving() => Err(format!("{name} is running"))?,
            [verb @ ("on" | "renumber"), name] => {
                let member = self.member(name)?;
                member.kill();
                if verb == "renumber" {
                    member.renumber();
                }
                member.start(&[]);
                println!("{name} is starting at {}", member.endpoint());
            }
            ["mute", name, peer] => {
                self.check(&[name, peer])?;
                self.0[name].mute_towards(&self.0[peer]);
            }
            ["split", ref side @ ..] if !side.is_empty() => {
                self.check(side)?;
                self.0.partition(side);
            }
            [name, ..] if self.0.get(name).is_some_and(|member| member.is_paused()) => {
                Err(format!("{name} is frozen and would not answer; `resume {name}` thaws it"))?;
            }
            [name, ref arguments @ ..] if self.0.get(name).is_some() => {
                let mut command = self.0[name].command(arguments);
                command.current_dir(std::env::current_dir()?);
                let status = self.0[name].host.attach(command)?;
                status.success().then_some(()).ok_or(format!("muster ended with {status}"))?;
            }
            _ => Err(format!("{line:?} is not one of these:\n{HELP}"))?,
        }
        Ok(())
    }

    fn introduce(&self) {
        let (muster, socket) = (self.0.binary(), self.0["m1"].socket());
        let (muster, socket) = (muster.display(), socket.display());
        println!(
            "\nEvery node holds the image {IMAGE}. At this prompt:\n{HELP}\n\n\
             For a start, deploy five tasks, cut the leader's power, and look again in 10 s:\n  \
             m1 deploy {}\n  off m1\n  m2 node ls\n  m2 ps\n\n\
             From another terminal, which also suits `logs -f`:\n  \
             sudo {muster} --host unix://{socket} ps",
            self.example().display()
        );
    }

    fn check(&self, names: &[&str]) -> Result<()> {
        match names.iter().find(|name| self.0.get(name).is_none()) {
            Some(name) => Err(format!("there is no node {name}; there are m1, m2, m3, w1 and w2"))?,
            None => Ok(()),
        }
    }

    fn member(&mut self, name: &str) -> Result<&mut Member> {
        self.check(&[name])?;
        Ok(&mut self.0[name])
    }
}
