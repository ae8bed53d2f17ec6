use muster_model::spec::{BindSource, Mount, VolumeSource};

use super::*;

fn context() -> Context {
    let labels = [("a".to_owned(), "1".to_owned()), ("b.c".to_owned(), "2".to_owned())];
    Context {
        node_platform: "linux/amd64".parse().unwrap(),
        task_slot: "3".to_owned(),
        ..Context::example(&"shop_web".parse().unwrap(), &labels.into())
    }
}

#[test]
fn templates_expand_as_in_go() {
    for (template, expected) in [
        ("plain }} text", "plain }} text"),
        ("{{.Service.ID}} {{ .Service.Name }}", "serviceid shop_web"),
        ("{{.Node.ID}} {{.Node.Hostname}}", "nodeid node"),
        ("{{.Node.Platform.OS}}/{{.Node.Platform.Architecture}}", "linux/x86_64"),
        ("{{.Task.ID}} {{.Task.Slot}} {{.Task.Name}}", "taskid 3 shop_web.3.taskid"),
        ("{{.Service.Labels}} {{.Service.Labels.a}}", "map[a:1 b.c:2] 1"),
        (r#"{{index .Service.Labels "b.c"}}<{{index .Service.Labels "none"}}>"#, "2<>"),
        (r#"{{join "-" .Service.Name .Task.Slot}}"#, "shop_web-3"),
        (r#"{{.Task.Slot | printf "%03s" | join "." "n"}}"#, "n.003"),
        (r#"{{"{{"}}{{`a\n}}`}}{{"\t\x41\u00e9\101"}}"#, "{{a\\n}}\tAéA"),
        ("a \n{{- 1 -}}\n b {{-1}}", "a1b -1"),
        ("a {{/* }} */}} b {{- /* c */ -}} d", "a  bd"),
        (r#"{{if eq .Task.Slot "1"}}a{{else if eq .Task.Slot "2" "3"}}b{{else}}c{{end}}"#, "b"),
        (r#"{{with .Node}}{{.ID}}{{$.Task.Slot}}{{end}}{{with ""}}x{{else}}y{{end}}"#, "nodeid3y"),
        ("{{range $k, $v := .Service.Labels}}{{$k}}={{$v}}{{.}};{{end}}", "a=11;b.c=22;"),
        ("{{range $v := .Service.Labels}}{{$v}}{{end}}", "12"),
        ("{{$x := 1}}{{if true}}{{$x = 2}}{{$x := 3}}{{end}}{{$x}}", "2"),
        (
            r#"{{or "" "b" .Nope}} {{and 0 .Nope}} {{not ""}} {{ne 1 2}} {{lt 1 2}}"#,
            "b 0 true true true",
        ),
        (r#"{{len .Service.Labels}} {{print 1 2 "a" 3}} {{(.Node).ID}}"#, "2 1 2a3 nodeid"),
        (
            r#"{{printf "%d%% %q %-3s|%.2s" 5 "a" "b" "xyz"}} {{slice .Task.ID 0 4}}"#,
            "5% \"a\" b  |xy task",
        ),
        (
            r#"{{printf "%.3d|%05d|%x|%06.3d|%-4d|%.0d|%.1v" 7 -3 -255 7 7 0 42}}"#,
            "007|-0003|-ff|   007|7   ||42",
        ),
        ("{{010}} {{-010}} {{0}} {{10}}", "8 -8 0 10"),
        (r#"{{printf "%.1x|%.1q|%.s|%.1t" "ab" "ab" "ab" true}}"#, "61|\"a\"||true"),
    ] {
        assert_eq!(expand_text(template, "x", &context()).as_deref(), Ok(expected), "{template}");
    }
}

#[test]
fn a_faulty_template_names_its_fault() {
    let doubling = format!("{{{{$x := \"ab\"}}}}{}", "{{$x = print $x $x}}".repeat(40));
    let loops = format!("{}{}", "{{range $}}".repeat(40), "{{end}}".repeat(40));
    for (template, cause) in [
        ("{{.Task.Slto}}", "did you mean `.Slot`?"),
        ("{{.Service.Labels.none}}", "no such field"),
        ("{{jion}}", "did you mean `join`?"),
        ("{{.Task.Slot", "lacks its `}}`"),
        ("{{}}", "a value is missing"),
        ("{{if 1}}", "lacks its `{{end}}`"),
        ("{{end}}", "has no `if`"),
        ("{{$x}}", "no such variable"),
        ("{{eq .Task.Slot 1}}", "different types"),
        (r#"{{secret "a"}}"#, "only a secret or config"),
        (&"{{if 1}}".repeat(1000), "too deeply"),
        (&format!("{{{{{}}}}}", "(".repeat(1000)), "too deeply"),
        (&doubling, "too much"),
        (&loops, "too much"),
    ] {
        let error = expand_text(template, "x", &context()).unwrap_err();
        assert!(error.cause.contains(cause), "{template}: {error}");
    }
}

#[test]
fn a_task_is_expanded_in_the_fields_that_swarm_expands() {
    let task = |text: &str| {
        let pair = || BTreeMap::from([("{{key}}".to_owned(), text.to_owned())]);
        let mount = |source| Mount { target: format!("/{text}"), read_only: false, source };
        let mut task = TaskSpec::default();
        task.container.hostname = Some(text.to_owned());
        task.process.env = pair();
        task.process.command = Some(vec!["{{.Untouched}}".to_owned()]);
        task.mounts = vec![
            mount(MountSource::Bind(BindSource { path: text.to_owned(), ..Default::default() })),
            mount(MountSource::Volume(VolumeSource {
                name: Some(text.to_owned()),
                driver_opts: pair(),
                labels: pair(),
                ..Default::default()
            })),
        ];
        task
    };
    assert_eq!(expand_task(&task("n{{.Task.Slot}}"), &context()), Ok(task("n3")));
}

#[test]
fn content_reads_its_grants_and_keeps_bytes() {
    let grants = Grants {
        secrets: [("key".to_owned(), b"\xfe".to_vec().into())].into(),
        configs: [("/c".to_owned(), b"c".to_vec().into())].into(),
        env: [("E".to_owned(), "e".to_owned())].into(),
    };
    let expand = |kind, template: &[u8]| expand_content(kind, "n", template, &context(), &grants);
    let all = b"\xff{{secret \"key\"}}{{config \"/c\"}}{{env \"E\"}}{{env \"NONE\"}}";
    assert_eq!(expand(ContentKind::Config, all).unwrap(), b"\xff\xfece");
    assert!(expand(ContentKind::Config, b"{{secret \"other\"}}").is_err());
    assert_eq!(
        expand(ContentKind::Secret, b"a\n{{hunter2}}").unwrap_err().to_string(),
        "the template in secret n fails on line 2: no such function"
    );
}

#[test]
fn the_templates_of_a_task_share_one_budget() {
    let mebibyte = ["{{$x := `ab`}}", &"{{$x = print $x $x}}".repeat(19), "{{$x}}"].concat();
    let expand = |count: usize| {
        let mut task = TaskSpec::default();
        task.process.env = (0..count).map(|n| (format!("V{n}"), mebibyte.clone())).collect();
        expand_task(&task, &context()).map(|task| task.process.env["V0"].len())
    };
    assert_eq!(expand(2), Ok(1 << 20));
    assert_eq!(expand(20).unwrap_err().cause, "it expands to too much");
}
