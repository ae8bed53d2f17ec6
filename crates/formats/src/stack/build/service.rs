//! One service: its name, image and dependencies, and the sum of its parts.

use muster_model::{
    content::ContentKind,
    image::{ImageRef, PullPolicy},
    name::ServiceName,
    refusal::ObjectKind,
    spec::{Dependency, DependencyCondition, Driver, ImageSpec, Logging, ServiceSpec, TaskSpec},
    time::Span,
};

use super::Builder;
use crate::{
    report::problem,
    template::{self, Context},
    tree::Node,
};

/// Swarm's label for the image as it was written.
const IMAGE_LABEL: &str = "com.docker.stack.image";

const DAY: u64 = 24 * 60 * 60;

/// These say how to get an image.
const IMAGE_KEYS: [&str; 3] = ["platform", "pull_policy", "pull_refresh_after"];

impl<'a> Builder<'a> {
    pub(super) fn service(&self, key: &'a str, node: &'a Node) -> Option<ServiceSpec> {
        let report = self.report;
        let drivers = [
            ("container", Driver::Container),
            ("process", Driver::Process),
            ("docker", Driver::Docker),
        ];
        let driver = report.choice(node.at("x-muster.driver"), &drivers).unwrap_or_default();
        let task = TaskSpec {
            driver,
            image: self.image(node, driver),
            process: self.process(node),
            container: self.container(node),
            mounts: self.mounts(node),
            secrets: self.grants(node, ContentKind::Secret),
            configs: self.grants(node, ContentKind::Config),
            network: self.network_mode(key, node),
            resolver: self.resolver(node),
            resources: self.resources(node),
            health: self.health(node),
            readiness: self.readiness(node),
            restart: self.restart(key, node),
            placement: self.placement(node),
            logging: Logging {
                driver: node.string("logging.driver"),
                options: node.pairs("logging.options"),
            },
            force_update: 0,
            one_off: None,
            unit: None,
            pod: None,
        };
        if let Some(steps) = node.get("pre_start") {
            let problem = problem("Muster does not run `pre_start` containers")
                .help("make each a replicated-job, and wait for it with `depends_on`");
            report.defer(&steps.key, problem);
        }
        let mut labels = self.labels(node, "deploy.labels");
        labels.extend(node.string("image").map(|image| (IMAGE_LABEL.to_owned(), image)));
        let (mode, endpoint) = (self.mode(node), self.endpoint(node));
        let depends_on = node
            .entries("depends_on")
            .filter_map(|(key, node)| self.dependency(key, node))
            .collect();
        self.built(ObjectKind::Service, &self.scoped(key), node);
        let spec = ServiceSpec {
            stack: Some(self.stack.clone()),
            labels,
            mode,
            task,
            endpoint,
            update: self.update(node.at("deploy.update_config")),
            rollback: self.update(node.at("deploy.rollback_config")),
            rollout: self.rollout(node),
            target: Default::default(),
            replication: Default::default(),
            depends_on,
            schedule: node.string("x-muster.schedule"),
            wording: Default::default(),
            name: self.service_name(key, node)?,
        };
        self.check_templates(&spec, node);
        Some(spec)
    }

    fn service_name(&self, key: &str, node: &Node) -> Option<ServiceName> {
        if key.is_empty() || !key.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
        {
            let message =
                format!("{key:?} is not a service name: use letters, digits, `-`, `_` or `.`");
            self.report.error(&node.key, message);
            return None;
        }
        let too_long = |error: muster_model::name::InvalidName| {
            let help = "shorten it, or the stack's name with --name";
            self.report.defer(&node.key, problem(error.to_string()).help(help));
        };
        self.scoped(key).parse().map_err(too_long).ok()
    }

    fn image(&self, node: &Node, driver: Driver) -> Option<ImageSpec> {
        let Some(image) = node.get("image") else {
            if let Some(build) = node.get("build").filter(|_| driver != Driver::Process) {
                let problem = problem("this service has `build` and no `image`")
                    .help("build and push the image, or `muster image load` it, and name it here");
                self.report.defer(&build.key, problem);
            }
            self.none_has_effect(node, &IMAGE_KEYS, "the service has no image");
            return None;
        };
        let reference = image.as_text()?.parse::<ImageRef>();
        let reference =
            reference.map_err(|error| self.report.defer(&image.place, error.to_string()));
        let platform = self.report.parse(node.filled("platform").map(|(node, _)| node));
        let pull = self.pull_policy(node).unwrap_or_default();
        let reference = reference.ok()?;
        // Compose pulls `latest` even when it is there.
        let is_latest =
            matches!(&reference, ImageRef::Named(name) if name.tag.as_deref() == Some("latest"));
        let pull = if pull == PullPolicy::Missing && is_latest { PullPolicy::Pin } else { pull };
        Some(ImageSpec { reference, pinned: None, platform, pull })
    }

    fn pull_policy(&self, service: &Node) -> Option<PullPolicy> {
        if !service.text("pull_policy").is_some_and(|it| it.eq_ignore_ascii_case("refresh")) {
            self.none_has_effect(
                service,
                &["pull_refresh_after"],
                "`pull_policy` is not `refresh`",
            );
        }
        let (node, text) = service.filled("pull_policy")?;
        if let Some(period) = text.strip_prefix("every_") {
            return self.report.parse(Some(&node.with(period))).map(PullPolicy::Every);
        }
        if text.eq_ignore_ascii_case("build") {
            self.no_effect("pull_policy: build", node, "a cluster does not build images");
        }
        let refresh = self.report.parse(service.at("pull_refresh_after")).unwrap_or_default();
        let policies = [
            ("always", PullPolicy::Always),
            ("never", PullPolicy::Never),
            ("missing", PullPolicy::Missing),
            ("if_not_present", PullPolicy::Missing),
            ("build", PullPolicy::Pin),
            ("refresh", PullPolicy::Every(refresh)),
            ("daily", PullPolicy::Every(Span::from_secs(DAY))),
            ("weekly", PullPolicy::Every(Span::from_secs(7 * DAY))),
        ];
        self.report.choice(Some(node), &policies)
    }

    fn dependency(&self, key: &str, node: &Node) -> Option<(ServiceName, Dependency)> {
        let conditions = [
            ("service_started", DependencyCondition::Started),
            ("service_healthy", DependencyCondition::Healthy),
            ("service_completed_successfully", DependencyCondition::CompletedSuccessfully),
        ];
        let dependency = Dependency {
            condition: self.report.choice(node.at("condition"), &conditions).unwrap_or_default(),
            restart: node.flag("restart"),
            optional: node.bool("required") == Some(false),
        };
        if !dependency.optional {
            self.sibling(key, node)?;
        }
        Some((self.scoped(key).parse().ok()?, dependency))
    }

    /// The service of this stack that `user` needs.
    pub(super) fn sibling(&self, key: &str, user: &Node) -> Option<&'a Node> {
        let service = self.tree.get("services").and_then(|services| services.get(key));
        if let Some(inactive) = self.inactive.get(key) {
            let profiles = inactive.strings("profiles").join(" or ");
            let problem = problem(format!("service `{key}` is needed here, and is not active"))
                .help(format!("activate the profile {profiles}"));
            self.report.error(&user.key, problem);
        } else if service.is_none() {
            let known = self.tree.entries("services").map(|(name, _)| name);
            let problem = problem(format!("there is no service `{key}`")).suggest(key, known);
            self.report.defer(&user.key, problem);
        }
        service
    }

    fn check_templates(&self, spec: &ServiceSpec, node: &'a Node) {
        let context = Context::example(&spec.name, &spec.labels);
        let check = |node: &Node, place: &str| {
            let text = node.as_text().unwrap_or_default();
            let Err(error) = template::expand_text(text, place, &context) else { return };
            if [".Service.", ".Node.", ".Task."].iter().any(|field| text.contains(field)) {
                return self.report.reject(node, error.to_string());
            }
            // Most likely meant for the task's own program, or a password with braces in it.
            let problem = problem(format!("{place} holds `{{{{` and is not a valid template"))
                .help(r#"write `{{"{{"}}` to pass the braces on"#);
            self.report.defer(&node.place, problem);
        };
        node.get("hostname").into_iter().for_each(|hostname| check(hostname, "the hostname"));
        for (name, value) in node.entries("environment") {
            check(value, &format!("variable {name}"));
        }
        if let Some(tag) = node.at("logging.options.tag")
            && let Err(error) = template::check_log_tag(&spec.task, &context)
        {
            self.report.reject(tag, error.to_string());
        }
        for mount in node.items("volumes") {
            let volume = mount.text("source").and_then(|key| self.tree.get("volumes")?.get(key));
            let paths =
                [mount.get("source"), mount.get("target"), volume.and_then(|it| it.get("name"))];
            let options = volume
                .into_iter()
                .flat_map(|it| it.entries("driver_opts").chain(it.entries("labels")));
            let options = options.chain(mount.entries("volume.labels")).map(|(_, value)| value);
            paths.into_iter().flatten().chain(options).for_each(|node| check(node, "this mount"));
        }
    }
}
