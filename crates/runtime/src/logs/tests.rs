use std::path::Path;

use muster_model::{
    log::{LogQuery, Stream},
    spec::TaskSpec,
    time::Timestamp,
};

use super::{
    reader::{LogReader, TURN_BYTES},
    writer::RECORD_BYTES_MAX,
    *,
};

fn settings(options: &[(&str, &str)]) -> Result<LogSettings> {
    let mut spec = TaskSpec::default();
    spec.logging.options =
        options.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    spec.container.labels.insert("tier".into(), "web".into());
    LogSettings::of(&spec)
}

fn writer(dir: &Path, options: &[(&str, &str)]) -> LogWriter {
    LogWriter::new(dir.to_owned(), settings(options).unwrap())
}

fn write(writer: &mut LogWriter, numbers: std::ops::Range<i64>) {
    for number in numbers {
        writer.record(
            Stream::Stdout,
            format!("{number}\n").as_bytes(),
            Timestamp::from_unix_nanos(number),
        );
    }
    writer.flush();
}

fn read(reader: &mut LogReader) -> Vec<i64> {
    let turns = std::iter::from_fn(|| reader.read(usize::MAX).unwrap());
    turns.flatten().map(|record| record.log.trim().parse().unwrap()).collect()
}

fn open(dir: &Path, query: LogQuery) -> LogReader {
    LogReader::open(dir.to_owned(), query).unwrap()
}

#[test]
fn a_record_has_dockers_fields() {
    let dir = tempfile::tempdir().unwrap();
    let mut writer = writer(dir.path(), &[("labels", "tier,absent")]);
    writer.record(Stream::Stderr, b"say \"hi\"\n", Timestamp::from_unix_nanos(1_000_000_001));
    writer.flush();
    assert_eq!(
        std::fs::read_to_string(plain_path(dir.path(), 1)).unwrap().trim_end(),
        r#"{"log":"say \"hi\"\n","stream":"stderr","attrs":{"tier":"web"},"time":"1970-01-01T00:00:01.000000001Z"}"#
    );
}

#[test]
fn rotation_keeps_the_newest_files_and_a_follower_misses_nothing() {
    for compress in ["false", "true"] {
        let dir = tempfile::tempdir().unwrap();
        let mut writer =
            writer(dir.path(), &[("max-size", "1k"), ("max-file", "3"), ("compress", compress)]);
        let mut follower = open(dir.path(), LogQuery { follow: true, ..LogQuery::default() });
        let mut followed = Vec::new();
        for start in (0..500).step_by(25) {
            write(&mut writer, start..start + 25);
            followed.extend(read(&mut follower));
        }
        assert_eq!(followed, (0..500).collect::<Vec<_>>());
        assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 3);
        let kept = read(&mut open(dir.path(), LogQuery::default()));
        assert!((25..60).contains(&kept.len()), "{kept:?}");
        assert_eq!(kept, (500 - kept.len() as i64..500).collect::<Vec<_>>());
    }
}

#[test]
fn tail_and_since_reach_across_files_and_restarts() {
    let dir = tempfile::tempdir().unwrap();
    write(&mut writer(dir.path(), &[]), 0..10);
    write(&mut writer(dir.path(), &[]), 10..12);
    for (tail, since, first) in
        [(Some(0), None, 12), (Some(3), None, 9), (Some(99), None, 0), (None, Some(5), 5)]
    {
        let query = LogQuery { follow: false, tail, since: since.map(Timestamp::from_unix_nanos) };
        assert_eq!(
            read(&mut open(dir.path(), query)),
            (first..12).collect::<Vec<_>>(),
            "{query:?}"
        );
    }
}

#[test]
fn a_reader_that_does_not_follow_ends_although_the_task_writes_on() {
    let dir = tempfile::tempdir().unwrap();
    let mut writer = writer(dir.path(), &[("max-size", "1k"), ("max-file", "99")]);
    write(&mut writer, 0..5);
    let mut tail = open(dir.path(), LogQuery { tail: Some(2), ..LogQuery::default() });
    let mut whole = open(dir.path(), LogQuery::default());
    write(&mut writer, 5..200);
    assert_eq!(read(&mut tail), [3, 4]);
    let whole = read(&mut whole);
    assert!(whole.starts_with(&[0, 1, 2, 3, 4]) && whole.len() < 30, "{whole:?}");
}

#[test]
fn the_search_of_a_long_log_takes_many_turns() {
    let dir = tempfile::tempdir().unwrap();
    write(&mut writer(dir.path(), &[]), 0..50_000);
    write(&mut writer(dir.path(), &[]), 50_000..50_001);
    let turns = plain_path(dir.path(), 1).metadata().unwrap().len() / TURN_BYTES;
    assert!(turns >= 2);
    let since = Some(Timestamp::from_unix_nanos(49_998));
    // A tail counts the lines, beginning as it opens, and then passes over them.
    for (tail, since, empty_turns) in [(None, since, turns), (Some(3), None, 2 * turns)] {
        let mut reader = open(dir.path(), LogQuery { follow: false, tail, since });
        for _ in 0..empty_turns {
            assert_eq!(reader.read(usize::MAX).unwrap(), Some(Vec::new()));
        }
        assert_eq!(read(&mut reader), [49_998, 49_999, 50_000]);
    }
}

#[test]
fn a_torn_record_costs_only_itself() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(plain_path(dir.path(), 1), "{\"log\":\"7").unwrap();
    write(&mut writer(dir.path(), &[]), 8..10);
    assert_eq!(read(&mut open(dir.path(), LogQuery::default())), [8, 9]);
}

#[test]
fn a_long_line_is_cut_between_characters() {
    let line = format!("x{}\nrest", "é".repeat(RECORD_BYTES_MAX));
    let (mut buffer, mut pieces) = (LineBuffer::default(), Vec::new());
    for chunk in line.as_bytes().chunks(4096) {
        buffer.push(chunk, |piece| pieces.push(String::from_utf8(piece.to_vec()).unwrap()));
    }
    pieces.extend(buffer.finish().map(|rest| String::from_utf8(rest).unwrap()));
    assert_eq!(
        pieces.iter().map(String::len).collect::<Vec<_>>(),
        [RECORD_BYTES_MAX - 1, RECORD_BYTES_MAX, 3, 4]
    );
    assert_eq!(pieces.concat(), line);
}

#[test]
fn a_bad_option_is_named() {
    let error = settings(&[("max-file", "0")]).unwrap_err();
    assert_eq!(error.to_string(), "the log option max-file is \"0\", and must be 1 or more");
}
