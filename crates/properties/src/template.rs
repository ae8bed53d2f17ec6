//! A template, as a secret or config and as a setting.

use muster_formats::template::{Context, Grants, check_content, expand_content, expand_text};
use muster_model::content::ContentKind::{Config, Secret};

const PASSWORD: &str = "hunter2";

pub fn template(input: &[u8]) -> bool {
    let Ok(service) = "shop_web".parse() else { unreachable!("it is a name") };
    let context = Context::example(&service, &[("a".into(), "1".into())].into());
    let grants = Grants {
        secrets: [("key".into(), PASSWORD.as_bytes().to_vec().into())].into(),
        env: [("E".into(), "e".into())].into(),
        ..Grants::default()
    };
    let expand = |kind, template: &[u8]| expand_content(kind, "n", template, &context, &grants);
    let text = String::from_utf8_lossy(input);

    let escaped = text.replace("{{", r#"{{"{{"}}"#);
    assert_eq!(expand_text(&escaped, "x", &context).as_deref(), Ok(&*text), "braces pass on");

    let (outcome, checked) = (expand(Config, input), check_content(Config, "n", input));
    match &outcome {
        Ok(expanded) => {
            assert_eq!(checked, Ok(()));
            // One more block could reach a limit, and a last brace would join the next two.
            match expand(Config, &[b"{{with $}}", input, b"{{end}}"].concat()) {
                Ok(inside) => assert_eq!(&inside, expanded),
                Err(error) => {
                    assert!(error.cause.contains(" too ") || text.ends_with('{'), "{error}")
                }
            }
        }
        Err(error) => {
            assert!(checked.is_ok() || checked.as_ref() == Err(error), "{checked:?}");
            let lines = 1..=text.split('\n').count();
            assert!(error.line.is_none_or(|line| lines.contains(&line)), "{error}");
            assert!(text.contains(PASSWORD) || !error.cause.contains(PASSWORD), "{error}");
            // A secret's error stops before the colon, after which the template's own words come.
            let hidden = expand(Secret, input).err().map(|error| error.cause);
            assert_eq!(hidden.as_deref(), error.cause.split(": ").next());
        }
    }
    outcome.is_ok()
}
