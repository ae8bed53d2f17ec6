//! The files that people give as keys and signatures, fit or not.

use muster_trust::{KeyError, Keyring, SecretKey};

use super::{Desk, MANIFEST, now, verify};

#[test]
fn keys_are_read_however_they_were_saved_and_a_wrong_file_is_named_for_what_it_is() {
    let Some(desk) = Desk::new() else { return };
    let [ana, bob] = ["ana", "bob"].map(|name| desk.key(name, "ed25519 sign never"));
    desk.minisign_key("cy");
    let minisign = String::from_utf8(desk.read("cy.pub")).unwrap();
    let armored = [&ana, &bob].map(|key| desk.gpg(&format!("--armor --export {key}"))).concat();
    let mixed = format!("{minisign}\n# The team's keys\n{armored}");
    let all = Keyring::read(mixed.as_bytes()).unwrap();
    assert_eq!(all.clone().into_keys().len(), 3);
    let (padded, indented) = (mixed.replace('\n', " \n"), mixed.replace('\n', "\n  "));
    for text in [
        mixed.replace('\n', "\r\n"),
        padded,
        indented,
        format!("\u{feff}{mixed}"),
        mixed.trim().to_owned(),
    ] {
        assert_eq!(Keyring::read(text.as_bytes()).as_ref(), Ok(&all), "{text}");
    }
    let wide: Vec<_> =
        format!("\u{feff}{mixed}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(Keyring::read(&wide).as_ref(), Ok(&all));
    assert_eq!(Keyring::read(armored.as_bytes()), Ok(desk.keyring("")));
    let bare = minisign.lines().nth(1).unwrap();
    assert_eq!(Keyring::read(bare.as_bytes()), Keyring::read(minisign.as_bytes()));
    // As gpg 1 kept them, which is what P2's sites have.
    desk.0.write("team.asc", &armored);
    desk.gpg("--no-default-keyring --keyring gnupg-ring:./old.gpg --import team.asc");
    assert_eq!(Keyring::read(&desk.read("old.gpg")), Ok(desk.keyring("")));

    let edited = format!("# Ours\n{}", armored.replacen("BLOCK-----", "BLOCK----- ana", 1));
    let damage = "the armored block that begins on line 2 is cut off or was edited";
    for (file, fault) in [
        (edited.into(), KeyError::Damaged(damage.into())),
        (desk.gpg_output("--export-secret-keys"), KeyError::Secret),
        (desk.gpg_output("--armor --export-secret-keys"), KeyError::Secret),
        (desk.read("cy.key"), KeyError::Secret),
        (desk.read("home/.gnupg/pubring.kbx"), KeyError::Keybox),
        (desk.sign(&ana, ""), KeyError::LoneSignature),
        (MANIFEST.into(), KeyError::NoKey),
        (Vec::new(), KeyError::NoKey),
    ] {
        assert_eq!(Keyring::read(&file), Err(fault));
    }
    for (file, fault) in [
        (desk.gpg_output("--export-secret-keys"), KeyError::Several(2)),
        (desk.gpg_output("--export"), KeyError::NoSecret),
        (desk.read("cy.pub"), KeyError::NoSecret),
    ] {
        assert_eq!(SecretKey::read(&file, now()).err(), Some(fault));
    }
}

#[test]
fn no_key_or_signature_that_is_cut_short_counts() {
    let Some(desk) = Desk::new() else { return };
    let id = desk.key("ana", "ed25519 sign never");
    desk.minisign_key("bob");
    desk.0.sh("minisign -S -s bob.key -m data");
    let pairs = [
        (desk.gpg_output("--export"), desk.sign(&id, "")),
        (desk.read("bob.pub"), desk.read("data.minisig").trim_ascii().to_vec()),
    ];
    for (key, signature) in pairs {
        let counts = |key: &[u8], signature: &[u8]| {
            Keyring::read(key).is_ok_and(|keys| verify(&keys, MANIFEST, signature).is_ok())
        };
        assert!(counts(&key, &signature));
        (0..key.len() - 1).for_each(|cut| assert!(!counts(&key[..cut], &signature), "{cut}"));
        (0..signature.len()).for_each(|cut| assert!(!counts(&key, &signature[..cut]), "{cut}"));
    }
}
