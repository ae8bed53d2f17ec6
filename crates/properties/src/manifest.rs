//! A pod's manifest, plain or clearsigned.

use muster_formats::{
    diagnostic::Diagnostics,
    pod::{self, Loaded},
};
use muster_model::limits::MANIFEST_BYTES_MAX;

use crate::files;

const NAME: &str = "pod.yaml";

pub fn manifest(input: &[u8]) -> bool {
    let sandbox = files::sandbox([(NAME, input)]);
    let outcome = load(input);
    let meaning = |it: &Loaded| (it.pod.hash, it.pod.manifest.clone());
    if let Some(saved) = files::from_notepad(input) {
        let saved = load(saved.as_bytes());
        assert_eq!(saved.as_ref().map(meaning), outcome.as_ref().map(meaning));
    }
    let loaded = match outcome {
        Ok(loaded) => loaded,
        Err(refusal) => {
            files::assert_explained(&refusal, &sandbox);
            return false;
        }
    };
    files::assert_in_place(&loaded.warnings, &sandbox);
    // The hash covers all that the manifest means.
    if loaded.rewritten.len() <= MANIFEST_BYTES_MAX {
        let again = load(loaded.rewritten.as_bytes());
        let again = again.unwrap_or_else(|refusal| panic!("{}\n{refusal}", loaded.rewritten));
        assert_eq!(meaning(&again), meaning(&loaded), "{}\n{}", loaded.rewritten, again.rewritten);
    }
    if let Some(signed) = clearsigned(&loaded) {
        assert_eq!(load(signed.as_bytes()).as_ref().map(meaning), Ok(meaning(&loaded)));
    }
    let spec = loaded.pod.into_spec();
    assert_eq!(pod::confirm(&spec).err(), None);
    true
}

fn load(bytes: &[u8]) -> Result<Loaded, Diagnostics> {
    pod::load(&files::path(NAME), bytes)
}

/// `None` if signing would change its text, as it does the ends of lines.
fn clearsigned(Loaded { pod, is_clearsigned, .. }: &Loaded) -> Option<String> {
    let text = pod.source.strip_suffix('\n').filter(|_| !is_clearsigned)?;
    let escaped = text
        .split('\n')
        .map(|line| (!line.ends_with([' ', '\t', '\r'])).then(|| format!("- {line}\n")));
    Some(format!(
        "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA512\n\n{}\
         -----BEGIN PGP SIGNATURE-----\n\nAAAA\n-----END PGP SIGNATURE-----\n",
        escaped.collect::<Option<String>>()?
    ))
}
