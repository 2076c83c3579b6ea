//! Answers commands' inquiries, one at a time and beside the real work.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::json;
use tokio::{
    task::block_in_place,
    time::{Instant, sleep, timeout},
};

use super::{admission::AdmissionChecks, handles::Handles, loops::now, observe::Observation, planner::Planner};
use crate::{
    api::Reading,
    autoscaler::{self, WhatIf, Workload},
    cluster::{Error, inquiries},
    lifecycle::{self, Admission, Participation},
    model::{Answer, Draft, Inquiry, Job, JobKey, Kind, MOST_DRAFTS, Question, Reason, Start, TimeExt},
    suspects::{Reader, summaries},
};

/// An inquiry whose command was interrupted is removed after this long.
const LIFETIME: Duration = Duration::from_secs(60);
/// For the dry runs of one inquiry, since the others wait meanwhile.
const PATIENCE: Duration = Duration::from_secs(4);
const RETRY: Duration = Duration::from_secs(2);

pub async fn answer_for_ever(handles: Arc<Handles>, planner: Arc<Planner>, checks: Arc<AdmissionChecks>) {
    planner.started().await;
    loop {
        let is_expired = |each: &Inquiry| now().since(each.created) > LIFETIME;
        let mut all = handles.cluster.caches.inquiries();
        all.retain(|each| !each.is_answered || is_expired(each));
        all.sort_by_key(|each| Reverse(each.created));
        // The oldest of each namespace in turn, so that nobody's flood holds up the rest.
        let due: BTreeMap<_, _> = all.iter().map(|each| (&each.namespace, each)).collect();
        let mut has_answered = false;
        for inquiry in due.values() {
            let (started, is_expired) = (Instant::now(), is_expired(inquiry));
            match if is_expired {
                inquiries::delete_inquiry(&handles.cluster, inquiry).await
            } else {
                answer(&handles, &planner, &checks, inquiry).await
            } {
                Ok(()) => has_answered = true,
                Err(error) => tracing::debug!(namespace = &*inquiry.namespace, %error, "inquiry not answered"),
            }
            sleep(started.elapsed()).await;
        }
        if !has_answered {
            let _ = timeout(RETRY, handles.signals.inquired.notified()).await;
        }
    }
}

async fn answer(
    handles: &Handles,
    planner: &Planner,
    checks: &AdmissionChecks,
    inquiry: &Inquiry,
) -> Result<(), Error> {
    let refusal = |why: &str| Answer { refusal: Some(format!("{why}; ask about fewer jobs")), ..Answer::default() };
    let Some(question) = inquiries::question(&handles.cluster, inquiry).await? else {
        return inquiries::answer(&handles.cluster, inquiry, &refusal("the question is too large for the daemon"))
            .await;
    };
    let drafts = async {
        let mut drafts = Vec::new();
        for (at, draft) in question.drafts.iter().take(MOST_DRAFTS).enumerate() {
            drafts.push(workload_for(handles, checks, inquiry, at, draft).await?);
        }
        Ok::<_, Error>(drafts)
    };
    let answer = match timeout(PATIENCE, drafts).await {
        Ok(drafts) => drafts.map(|drafts| block_in_place(|| work_out(handles, planner, inquiry, &question, drafts)))?,
        Err(_) => refusal("the cluster took too long to try their pods"),
    };
    inquiries::answer(&handles.cluster, inquiry, &answer).await
}

fn work_out(
    handles: &Handles,
    planner: &Planner,
    inquiry: &Inquiry,
    question: &Question,
    drafts: Vec<Result<Workload, Start>>,
) -> Answer {
    let (settings, memory) = (&handles.config.scaling, planner.memory());
    let mut snapshot = planner.snapshot(drafts.iter().flatten().cloned().collect());
    let is_draft = |job: &mut Workload| drafts.iter().flatten().any(|draft| draft.key == job.key);
    let workloads: Vec<Workload> = snapshot.jobs.extract_if(.., is_draft).collect();
    let what_if = WhatIf { snapshot: &snapshot, settings, memory: &memory };
    let loads = autoscaler::loads(&snapshot.nodes, &snapshot.pods, &settings.max_load);
    let main = loads.first().map(|load| &load.resource);
    let teams = autoscaler::team_uses(&snapshot.teams, &snapshot.nodes, &snapshot.pods, main);

    let is_asked_of = |job: &&Workload| {
        job.key.namespace == inquiry.namespace && question.job.as_deref() == Some(job.key.uid.as_str())
    };
    let prospects = snapshot.jobs.iter().find(is_asked_of).map(|job| {
        let jobs = handles.cluster.caches.jobs();
        what_if.prospects(
            job,
            jobs.iter().filter_map(|job| Some((job.status.expected_end()?, job.key.uid.clone()))).collect(),
        )
    });

    let (mut starts, shrinks) =
        if workloads.is_empty() { Default::default() } else { what_if.submitted(&workloads, &inquiry.namespace) };
    let start = |draft: Result<Workload, Start>| {
        draft.map_or_else(|refused| refused, |job| starts.remove(&job.key.uid).unwrap_or_default())
    };
    let suspects = summaries(&handles.suspects.read(), Reader::Namespace(&inquiry.namespace));
    Answer {
        refusal: None,
        loads,
        gpu_types: autoscaler::gpu_type_loads(
            &snapshot.nodes,
            &snapshot.pods,
            &memory.type_speeds,
            Some(&inquiry.namespace),
        ),
        teams,
        suspects,
        prospects,
        starts: drafts.into_iter().map(start).collect(),
        shrinks,
    }
}

/// The draft as the autoscaler would see it, or why it would never get that far.
async fn workload_for(
    handles: &Handles,
    checks: &AdmissionChecks,
    inquiry: &Inquiry,
    at: usize,
    draft: &Draft,
) -> Result<Result<Workload, Start>, Error> {
    let refused = |reason, message: &str| Ok(Err(Start { trainers: 0, reason, message: message.into() }));
    let kind = Kind::ELASTIC_JOB;
    let api = handles
        .config
        .context
        .api(kind.api_version, kind.kind)
        .ok_or(Error::Invalid("no ElasticJobs are served".into()))?;
    let Reading { spec, problem, .. } = api.read_job(&inquiry.namespace, &draft.name, &json!({"spec": draft.spec}));
    if let Some(problem) = problem {
        return refused(Reason::InvalidSpec, &problem);
    } else if let Some(why) = spec.storage.as_ref().and_then(|storage| handles.config.jobs.storage.obstacle(storage)) {
        return refused(Reason::SetupFailed, why);
    }
    let uid = format!("{}-{at}", inquiry.uid.as_str()).as_str().into();
    let key = JobKey { namespace: inquiry.namespace.clone(), name: draft.name.as_str().into(), uid, kind };
    let job = Job { key, created: now(), spec: spec.into(), ..Job::default() };
    let check = checks.check(&job, None).await?;
    let observation = Observation::new(handles, &job, Vec::new(), None, now().plus(Duration::from_millis(at as u64)));
    match (&check.admission, lifecycle::participation(observation.observed(), check.requirements.as_ref())) {
        (Admission::Invalid(why), _) => refused(Reason::InvalidSpec, why),
        (Admission::Refused(reason, why), _) => refused(*reason, why),
        (_, Participation::Planned(workload)) => Ok(Ok(*workload)),
        _ => refused(Reason::Suspended, "spec.suspend is true"),
    }
}
