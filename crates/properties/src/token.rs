//! A token for a node or a user.

use muster_model::{
    token::{SECRET_BYTES, TokenKind},
    trust::Fingerprint,
};

pub fn token(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let mut is_accepted = false;
    for kind in [TokenKind::Join, TokenKind::User] {
        // A token has one spelling, but for the case of its digits and the spaces around it.
        if let Ok((root, secret)) = kind.read(&text) {
            assert!(kind.write(&root, &secret).eq_ignore_ascii_case(text.trim()));
            assert_eq!(TokenKind::of(&text), Some(kind));
            is_accepted = true;
        }
        // Any bytes make one.
        let byte = |index: usize| input.get(index).copied().unwrap_or(u8::MAX);
        let secret: [u8; SECRET_BYTES] = std::array::from_fn(byte);
        let root = Fingerprint(std::array::from_fn(|index| byte(SECRET_BYTES + index)));
        assert_eq!(kind.read(&kind.write(&root, &secret)), Ok((root, secret)));
    }
    is_accepted
}
