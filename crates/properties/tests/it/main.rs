//! Each reader's properties, on seeded edits of the samples that the fuzzer starts from.

use std::{cell::Cell, fs, path::Path};

use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed, TestRunner},
};

#[derive(Clone, Debug)]
enum Edit {
    /// Takes out some bytes, and puts others in.
    Splice(Index, usize, Vec<u8>),
    /// Replaces the rest of a line after its `: ` or `=`, so that the file keeps its shape.
    Value(Index, Vec<u8>),
}

impl Edit {
    fn apply(&self, text: &mut Vec<u8>) {
        let (range, new) = match self {
            Self::Splice(at, length, new) => {
                let start = at.index(text.len() + 1);
                (start..text.len().min(start + length), new)
            }
            Self::Value(at, new) => {
                let is_start = |at: &usize| matches!(text[..*at], [.., b':', b' '] | [.., b'=']);
                let start = (at.index(text.len() + 1)..text.len()).find(is_start);
                let start = start.unwrap_or(text.len());
                (start..start + text[start..].iter().take_while(|it| **it != b'\n').count(), new)
            }
        };
        text.splice(range, new.iter().copied());
    }
}

/// libFuzzer's dictionary: a quoted word on each line, whose only escape here is `\xNN`.
fn words() -> Vec<Vec<u8>> {
    let word = |line: &str| {
        let mut parts = line.trim_matches('"').split("\\x");
        let mut word = parts.next().unwrap_or_default().as_bytes().to_vec();
        for (code, rest) in parts.map(|part| part.split_at(2)) {
            word.extend(u8::from_str_radix(code, 16).into_iter().chain(rest.bytes()));
        }
        word
    };
    include_str!("../../words.dict")
        .lines()
        .filter(|line| line.starts_with('"'))
        .map(word)
        .collect()
}

fn edits(samples: &[Vec<u8>]) -> impl Strategy<Value = Vec<Edit>> + use<> {
    let all = samples.concat();
    let excerpt = (0..all.len(), 1..24_usize)
        .prop_map(move |(start, length)| all[start..all.len().min(start + length)].to_vec());
    let piece =
        prop_oneof![6 => select(words()), 3 => excerpt, 1 => any::<u8>().prop_map(|it| vec![it])];
    let new = prop::collection::vec(piece, 0..3).prop_map(|pieces| pieces.concat());
    let edit = (any::<Index>(), 0..6_usize, new).prop_map(|(at, length, new)| match length {
        0..4 => Edit::Splice(at, length, new),
        _ => Edit::Value(at, new),
    });
    prop::collection::vec(edit, 1..4)
}

#[cfg(test)]
fn holds(reader: &str, property: fn(&[u8]) -> bool, cases: u32) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("samples").join(reader);
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    paths.sort();
    let samples: Vec<_> = paths.iter().map(|path| fs::read(path).unwrap()).collect();
    for (path, sample) in paths.iter().zip(&samples) {
        assert!(property(sample), "{} is refused", path.display());
    }
    let inputs = (edits(&samples), select(samples)).prop_map(|(edits, mut text)| {
        edits.iter().for_each(|edit| edit.apply(&mut text));
        text
    });
    let (rng_seed, accepted) = (RngSeed::Fixed(11), Cell::new(0));
    let config = Config { cases, rng_seed, failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(Config { max_shrink_iters: 0, ..config }).run(&inputs, |input| {
        accepted.set(accepted.get() + u32::from(property(&input)));
        Ok(())
    });
    if let Err(proptest::test_runner::TestError::Fail(why, input)) = &outcome {
        panic!("{why}\non b\"{}\"", input.escape_ascii());
    }
    outcome.unwrap();
    let accepted = accepted.get();
    assert!((cases / 50..cases).contains(&accepted), "{accepted} of {cases} were accepted");
}

macro_rules! readers {
    ($($reader:ident: $cases:literal),*) => {$(
        #[test]
        fn $reader() {
            holds(stringify!($reader), muster_properties::$reader, $cases);
        }
    )*};
}

readers!(
    stack: 400, interpolation: 400, template: 1000, unit: 1000, manifest: 600, selector: 1000,
    constraint: 1000, token: 1000
);
