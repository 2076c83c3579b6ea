//! Edge jobs in `jobs`, `explain`, `logs` and the dashboard. Their statuses have it all, so the daemon is not asked.

use chrono::Utc;
use serde_json::{Value, json};

use super::{
    api::{CycleStatus, FederatedStatus, read_status},
    object::{EdgeKind, EdgeObject, Worker, WorkerState},
    rules::{Summary, summary},
};
use crate::{
    cli::jobs::{
        Choice, Logged, LoggedPod, OtherJob,
        screen::{Line, Tone, headings, plain, section, span, table},
        time_span,
    },
    model::{Pod, Time, TimeExt},
    web::dashboard::redact::without_variables_in,
};

const HISTORY: usize = 12;

fn few(nodes: &[String]) -> String {
    match nodes {
        [] => "-".into(),
        [first, rest @ ..] if rest.len() > 2 => format!("{first} and {} more", rest.len()),
        _ => nodes.join(","),
    }
}

impl OtherJob for EdgeObject {
    fn noun(&self) -> &'static str {
        "an edge job"
    }

    fn headings(&self, shows_namespace: bool) -> Line {
        headings(
            &["NAMESPACE", "EDGE JOB", "ROUND", "STAGE", "NODE", "AGE", "MESSAGE"][usize::from(!shows_namespace)..],
        )
    }

    fn row(&self, shows_namespace: bool, now: Time) -> Line {
        let (Summary { name, round, state, nodes, message, .. }, age) =
            (summary(self), time_span(now.since(self.created)));
        let cells = [self.key.namespace.clone(), name, round.to_string(), state, few(&nodes), age, message];
        cells.into_iter().skip((!shows_namespace).into()).map(plain).collect()
    }

    fn explain(&self) -> Vec<Line> {
        let Summary { name, round, state, nodes, message, decision } = summary(self);
        let ago = |time: Option<Time>| {
            span(time.map(|time| format!("{} ago", time_span(Utc::now().since(time)))).unwrap_or_default(), Tone::Faint)
        };
        let mut lines =
            vec![vec![span(name, Tone::Strong), plain(format!(" is at {state}"))], vec![plain(format!("  {message}"))]];
        let (places, history): (String, Vec<Line>) = if self.key.kind == EdgeKind::Federated {
            let entries = read_status::<FederatedStatus>(self).conditions.into_iter();
            let entries =
                entries.map(|each| vec![ago(each.last_heartbeat_time), plain(each.kind), plain(each.message)]);
            (nodes.join(", "), entries.collect())
        } else {
            let CycleStatus { nodes, conditions, .. } = read_status(self);
            let places: Vec<_> = nodes.iter().map(|(stage, node)| format!("{stage:?} on {node}")).collect();
            let entries = conditions.into_iter().map(|each| {
                let why = if each.data.is_empty() { each.message } else { String::new() };
                vec![ago(each.last_transition_time), plain(format!("{:?}/{:?}", each.stage, each.state)), plain(why)]
            });
            (places.join(", "), entries.collect())
        };
        let facts =
            [("Round", round.to_string()), ("Nodes", places), ("Latest candidate", decision.unwrap_or_default())];
        let facts = facts
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| vec![span(name, Tone::Faint), plain(value)]);
        section(&mut lines, "Now", table(facts.collect()));
        section(&mut lines, "History", table(history[history.len().saturating_sub(HISTORY)..].to_vec()));
        lines
    }
}

impl Logged for EdgeObject {
    fn name(&self) -> String {
        self.key.short()
    }

    fn has_ended(&self) -> bool {
        self.key.kind == EdgeKind::Federated && read_status::<FederatedStatus>(self).has_ended()
    }

    fn check(&self, choice: &Choice) -> Result<(), String> {
        match choice.trainer {
            Some(_) => Err("is an edge job, whose pods are chosen with --role and not --trainer".into()),
            None => choice.check_role(self.key.kind.tasks()),
        }
    }

    fn lack(&self, choice: &Choice) -> String {
        let role = choice.role.as_ref().map(|role| format!("{role} ")).unwrap_or_default();
        format!("is at {}, and has no {role}pod", summary(self).state)
    }

    fn uid_label(&self) -> String {
        self.key.kind.label("uid")
    }

    fn choose(&self, mut pods: Vec<Pod>, choice: &Choice) -> Vec<LoggedPod> {
        pods.sort_by_key(|pod| pod.created);
        let chosen = |pod: Pod| {
            let worker = pod
                .details::<Worker>()
                .filter(|worker| choice.role.as_ref().is_none_or(|role| *role == worker.task))?;
            let short_name =
                pod.name.strip_prefix(&worker.job.name).unwrap_or(&pod.name).trim_start_matches('-').into();
            let (container, has_log) =
                (worker.container.clone(), !matches!(worker.state, WorkerState::Pending | WorkerState::Rejected));
            has_log.then_some(LoggedPod { short_name, container, pod })
        };
        pods.into_iter().filter_map(chosen).collect()
    }
}

pub fn dashboard_row(job: &EdgeObject) -> Value {
    let Summary { name, round, state, nodes, message, decision } = summary(job);
    let parts = job.spec.as_object().into_iter().flat_map(|spec| spec.values());
    let templates =
        parts.chain(job.spec["trainingWorkers"].as_array().into_iter().flatten()).map(|part| &part["template"]);
    let [message, decision] =
        [message, decision.unwrap_or_default()].map(|text| without_variables_in(&text, templates.clone()));
    json!({"id": format!("{}/{name}", job.key.namespace), "round": round, "state": state, "nodes": nodes, "message": message, "decision": decision})
}
