//! Answers commands' inquiries, one at a time and beside the real work.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use tokio::{
    task::block_in_place,
    time::{Instant, sleep, timeout},
};

use super::{Controller, now, updater::Updater};
use crate::{
    autoscaler::{self, WhatIf, Workload},
    cluster::Error,
    lifecycle::{self, Admission, Standing},
    model::{Answer, Draft, Inquiry, Job, JobKey, Kind, MOST_DRAFTS, Question, Reason, Start, TimeExt},
};

/// An inquiry whose command was interrupted is removed after this long.
const LIFETIME: Duration = Duration::from_secs(60);
/// For the dry runs of one inquiry, since the others wait meanwhile.
const PATIENCE: Duration = Duration::from_secs(4);
const RETRY: Duration = Duration::from_secs(2);

impl Controller {
    pub(super) async fn answer_for_ever(&self) {
        loop {
            let is_expired = |each: &Inquiry| now().since(each.created) > LIFETIME;
            let mut all = self.cluster.caches.inquiries();
            all.retain(|each| !each.is_answered || is_expired(each));
            all.sort_by_key(|each| Reverse(each.created));
            // The oldest of each namespace in turn, so that nobody's flood holds up the rest.
            let due: BTreeMap<_, _> = all.iter().map(|each| (&each.namespace, each)).collect();
            let mut has_answered = false;
            for inquiry in due.values() {
                let (started, is_expired) = (Instant::now(), is_expired(inquiry));
                match if is_expired { self.cluster.delete_inquiry(inquiry).await } else { self.answer(inquiry).await } {
                    Ok(()) => has_answered = true,
                    Err(error) => tracing::debug!(namespace = &*inquiry.namespace, %error, "inquiry not answered"),
                }
                sleep(started.elapsed()).await;
            }
            if !has_answered {
                let _ = timeout(RETRY, self.signals.inquired.notified()).await;
            }
        }
    }

    async fn answer(&self, inquiry: &Inquiry) -> Result<(), Error> {
        let refusal = |why: &str| Answer { refusal: Some(format!("{why}; ask about fewer jobs")), ..Answer::default() };
        let Some(question) = self.cluster.question(inquiry).await? else {
            return self.cluster.answer(inquiry, &refusal("the question is too large for the daemon")).await;
        };
        let drafts = async {
            let mut drafts = Vec::new();
            for (at, draft) in question.drafts.iter().take(MOST_DRAFTS).enumerate() {
                drafts.push(self.contender_for(inquiry, at, draft).await?);
            }
            Ok::<_, Error>(drafts)
        };
        let answer = match timeout(PATIENCE, drafts).await {
            Ok(drafts) => drafts.map(|drafts| block_in_place(|| self.work_out(inquiry, &question, drafts)))?,
            Err(_) => refusal("the cluster took too long to try their pods"),
        };
        self.cluster.answer(inquiry, &answer).await
    }

    fn work_out(&self, inquiry: &Inquiry, question: &Question, drafts: Vec<Result<Workload, Start>>) -> Answer {
        let (snapshot, settings, memory) = (self.snapshot(), &self.config.scaling, self.memory.lock().clone());
        let what_if = WhatIf { snapshot: &snapshot, settings, memory: &memory };
        let loads = autoscaler::loads(&snapshot.nodes, &snapshot.pods, &settings.max_load);
        let main = loads.first().map(|load| &load.resource);
        let teams = autoscaler::team_uses(&snapshot.teams, &snapshot.nodes, &snapshot.pods, main);

        let is_asked_of = |job: &&Workload| {
            job.key.namespace == inquiry.namespace && question.job.as_deref() == Some(job.key.uid.as_str())
        };
        let prospects = snapshot.jobs.iter().find(is_asked_of).map(|job| {
            let jobs = self.cluster.caches.jobs();
            what_if.prospects(
                job,
                jobs.iter().filter_map(|job| Some((job.status.expected_end()?, job.key.uid.clone()))).collect(),
            )
        });

        let contenders: Vec<Workload> = drafts.iter().flatten().cloned().collect();
        let (mut starts, shrinks) =
            if contenders.is_empty() { Default::default() } else { what_if.submitted(&contenders, &inquiry.namespace) };
        let start = |draft: Result<Workload, Start>| {
            draft.map_or_else(|refused| refused, |job| starts.remove(&job.key.uid).unwrap_or_default())
        };
        Answer { refusal: None, loads, teams, prospects, starts: drafts.into_iter().map(start).collect(), shrinks }
    }

    /// The draft as the autoscaler would see it, or why it would never get that far.
    async fn contender_for(
        &self,
        inquiry: &Inquiry,
        at: usize,
        draft: &Draft,
    ) -> Result<Result<Workload, Start>, Error> {
        let refused = |reason, message: &str| Ok(Err(Start { trainers: 0, reason, message: message.into() }));
        let Some(api) = self.config.jobs.apis.first() else { return refused(Reason::InvalidSpec, "") };
        let crate::api::Reading { spec, problem, .. } =
            api.read_job(&inquiry.namespace, &draft.name, &serde_json::json!({"spec": draft.spec}));
        if let Some(problem) = problem {
            return refused(Reason::InvalidSpec, &problem);
        } else if let Some(why) = spec.storage.as_ref().and_then(|storage| self.config.policy.storage.obstacle(storage))
        {
            return refused(Reason::SetupFailed, why);
        }
        let uid = format!("{}-{at}", inquiry.uid.as_str()).as_str().into();
        let key = JobKey {
            namespace: inquiry.namespace.clone(),
            name: draft.name.as_str().into(),
            uid,
            kind: Kind::ELASTIC_JOB,
        };
        let (job, updater) = (Job { key, created: now(), spec: spec.into(), ..Job::default() }, Updater::default());
        self.review(&job, &updater).await?;
        let view = self.view(&job, &updater, Vec::new(), now().plus(Duration::from_millis(at as u64)));
        let seen = self.observe(&job, &view);
        match (
            seen.admission,
            lifecycle::standing(seen, view.notes.review.as_ref().and_then(|review| review.shapes.as_ref())),
        ) {
            (Admission::Invalid(why), _) => refused(Reason::InvalidSpec, why),
            (Admission::Refused(reason, why), _) => refused(*reason, why),
            (_, Standing::Contending(contender)) => Ok(Ok(*contender)),
            _ => refused(Reason::Suspended, "spec.suspend is true"),
        }
    }
}
