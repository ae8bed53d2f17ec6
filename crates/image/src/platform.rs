//! Decides which of an image's platforms suits the one that is wanted.

use muster_model::image::Platform;

/// What a spec's `platform` comes to on this node.
pub fn wanted(asked: Option<&Platform>) -> Platform {
    let native = Platform::native();
    match asked {
        Some(asked) if asked.architecture.is_some() => asked.clone(),
        Some(asked) => Platform { os: asked.os.clone(), ..native },
        None => native,
    }
}

/// How well `offered` runs where `wanted` does: higher is better, and `None` is not at all.
/// A processor runs the variants below its own.
pub fn fit(offered: &Platform, wanted: &Platform) -> Option<(u32, u32)> {
    if offered.os != wanted.os || offered.architecture != wanted.architecture {
        return None;
    }
    match (level(offered), level(wanted)) {
        (Some(offered), Some(wanted)) => (offered <= wanted).then_some(offered),
        _ => (offered.variant == wanted.variant).then_some((0, 0)),
    }
}

/// `v8.2` is (8, 2). No variant means the one that the architecture's name stands for.
fn level(platform: &Platform) -> Option<(u32, u32)> {
    let Some(variant) = &platform.variant else {
        return Some(match platform.architecture.as_deref() {
            Some("arm64") => (8, 0),
            Some("arm") => (7, 0),
            _ => (1, 0),
        });
    };
    let number = variant.trim_start_matches('v');
    let (major, minor) = number.split_once('.').unwrap_or((number, "0"));
    Some((major.parse().ok()?, minor.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_variant_that_runs_is_chosen() {
        let offered = "linux/amd64/v3 linux/amd64 linux/arm/v5 linux/arm/v6 linux/arm/v7 \
                       linux/arm64/v8 windows/386 linux/ppc64le/power9";
        for (asked, chosen) in [
            ("linux/amd64", Some("linux/amd64")),
            ("linux/amd64/v2", Some("linux/amd64")),
            ("linux/amd64/v4", Some("linux/amd64/v3")),
            ("linux/arm", Some("linux/arm/v7")),
            ("linux/arm/v6", Some("linux/arm/v6")),
            ("linux/aarch64", Some("linux/arm64/v8")),
            ("linux/arm64/v8.2", Some("linux/arm64/v8")),
            ("linux/ppc64le/power9", Some("linux/ppc64le/power9")),
            ("linux/ppc64le", None),
            ("linux/386", None),
        ] {
            let wanted = wanted(Some(&asked.parse().unwrap()));
            let fits = |name| Some((fit(&str::parse(name).unwrap(), &wanted)?, name));
            let best = offered.split_whitespace().filter_map(fits).max();
            assert_eq!(best.map(|(_, name)| name), chosen, "{asked}");
        }
    }
}
