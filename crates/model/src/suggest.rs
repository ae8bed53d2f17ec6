//! Finds what someone probably meant to type.

/// The candidate closest to `typed`, if one is close enough to be a slip.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    /// Comparing costs the product of the lengths, and no name is longer than this.
    const LENGTH_MAX: usize = 255;
    if typed.len() > LENGTH_MAX {
        return None;
    }
    let typed = typed.to_lowercase();
    let length = typed.chars().count();
    let slips_max = (length / 3).clamp(1, 3);
    let slips = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        let lacks_stack = candidate.strip_suffix(&typed).is_some_and(|stack| stack.ends_with('_'));
        match candidate.chars().count().abs_diff(length) {
            _ if lacks_stack => 1,
            at_least if at_least > slips_max => at_least,
            _ => strsim::osa_distance(&typed, &candidate),
        }
    };
    let scored = candidates.into_iter().map(|candidate| (slips(candidate), candidate));
    scored.filter(|(slips, _)| *slips <= slips_max).min().map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slips_get_a_suggestion_and_other_words_do_not() {
        let known = ["image", "environment", "ports", "shop_web"];
        for (typed, meant) in [
            ("imgae", Some("image")),
            ("enviroment", Some("environment")),
            ("Port", Some("ports")),
            ("web", Some("shop_web")),
            ("volumes", None),
        ] {
            assert_eq!(nearest(typed, known), meant, "{typed}");
        }
    }
}
