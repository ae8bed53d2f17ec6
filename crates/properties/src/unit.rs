//! A unit file.

use muster_formats::{
    Sandbox,
    diagnostic::Diagnostics,
    unit::{Units, load_in, parse, spec},
};
use muster_model::{spec::ServiceSpec, validate};

use crate::files;

const NAME: &str = "web@81.service";

pub fn unit(input: &[u8]) -> bool {
    let sandbox = files::sandbox([(NAME, input)]);
    let outcome = load(&sandbox);
    assert_eq!(load(&files::from_powershell(&sandbox)), outcome);
    match &outcome {
        Err(refusal) => files::assert_explained(refusal, &sandbox),
        Ok(Units { specs, warnings }) => {
            let [unit] = &specs[..] else { panic!("one file gave {specs:?}") };
            assert_eq!(validate::service(unit), []);
            assert_fleets_api_agrees(unit, warnings.is_empty());
            let commented = [b"# a comment\n\n", input].concat();
            if !input.starts_with(&[0xff]) && !input.starts_with(&[0xfe]) {
                let again = load(&files::sandbox([(NAME, &commented[..])]));
                assert_eq!(again.map(|units| units.specs).as_ref(), Ok(specs));
            }
        }
    }
    outcome.is_ok()
}

fn load(sandbox: &Sandbox) -> Result<Units, Diagnostics> {
    load_in(sandbox.clone(), &[files::path(NAME)])
}

/// Its options make the same unit. So does its stored text, unless a warning said otherwise.
fn assert_fleets_api_agrees(unit: &ServiceSpec, is_clean: bool) {
    let Some((name, file)) = unit.unit() else { panic!("this is no unit: {unit:?}") };
    assert_eq!(spec(&name, file.clone(), unit.target).as_ref(), Ok(unit));
    if is_clean {
        let text = file.text();
        let again = parse(&text).unwrap_or_else(|error| panic!("{error}:\n{text}"));
        // fleet keeps the line break after a backslash that nothing follows.
        let lines = |text: &str| -> Vec<String> {
            text.lines().filter(|line| !line.is_empty()).map(str::to_owned).collect()
        };
        assert_eq!(lines(&again.text()), lines(&text));
        assert_eq!(again.options().len(), file.options().len(), "{text}");
    }
}
