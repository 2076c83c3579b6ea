//! Edge learning inside the daemon: its flags, its watches, its workers and the hub.

use std::{any::Any, net::SocketAddr, sync::Arc, time::Duration};

use clap::{ArgAction, Args, builder::BoolishValueParser};
use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use serde_json::Value;

use super::{
    api, decode,
    hub::{Hub, HubMetrics},
    listen,
    object::{EdgeKey, EdgeKind, EdgeObject, Worker},
    rules::EdgeSettings,
    trust,
    updater::{EdgeUpdater, Stores},
    views,
};
use crate::{
    cli::flags::duration,
    cluster::{Cluster, Watch, decode::PodReader, store::Store},
    controller::{Extension, Handles, PASSES_PER_SECOND, work},
    model::PodDetails,
    workqueue::WorkQueue,
};

#[derive(Args)]
#[command(next_help_heading = "Edge learning")]
pub struct EdgeFlags {
    /// Serve Sedna's jobs, and open the hub that nodes' agents connect to
    #[arg(long, env = "BELLOWS_EDGE", default_value_t = false)]
    #[arg(value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub edge: bool,
    /// Where the hub listens
    #[arg(
        long,
        env = "BELLOWS_EDGE_ADDRESS",
        value_name = "IP:PORT",
        default_value = "0.0.0.0:9000",
        requires = "edge"
    )]
    edge_address: SocketAddr,
    /// Use no TLS, and let anyone connect as any node, as Sedna's local controller needs
    #[arg(long, env = "BELLOWS_EDGE_OPEN", default_value_t = false, requires = "edge")]
    #[arg(value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    edge_open: bool,
    /// Where workers find their node's agent: their LC_SERVER
    #[arg(long, env = "BELLOWS_EDGE_AGENT_URL", value_name = "URL", default_value = "http://localhost:9100")]
    edge_agent_url: String,
    /// Lifelong workers' KB_SERVER
    #[arg(long, env = "BELLOWS_EDGE_KNOWLEDGE_BASE_URL", value_name = "URL", default_value = "http://localhost:9020")]
    edge_knowledge_base_url: String,
    /// The image that downloads workers' inputs from S3 and HTTP
    #[arg(long, env = "BELLOWS_EDGE_INITIALIZER_IMAGE", value_name = "IMAGE")]
    #[arg(default_value = "kubeedge/sedna-storage-initializer:v0.3.0")]
    edge_initializer_image: String,
    /// Write keys into workers' pods, for runtimes that cannot read Secrets
    #[arg(long, env = "BELLOWS_EDGE_LITERAL_CREDENTIALS", default_value_t = false)]
    #[arg(value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    edge_literal_credentials: bool,
    /// How long a connected node has to report after its worker has succeeded, and an aggregator to end after its trainers before the job warns of it
    #[arg(long, env = "BELLOWS_EDGE_REPORT_TIMEOUT", value_name = "TIME", default_value = "30s", value_parser = duration)]
    edge_report_timeout: Duration,
}

pub struct EdgeExtension {
    flags: EdgeFlags,
    queue: Arc<WorkQueue<EdgeKey>>,
    hub: Arc<Hub>,
    stores: Stores,
}

impl EdgeExtension {
    pub fn new(flags: EdgeFlags, metrics: HubMetrics) -> Self {
        let queue = Arc::new(WorkQueue::new(PASSES_PER_SECOND));
        let store = |kind| {
            let queue = queue.clone();
            (kind, Store::on_change(move |object: &EdgeObject| queue.add(&object.key)))
        };
        let (stores, woken) = (Stores(EdgeKind::ALL.map(store).into()), queue.clone());
        Self { flags, queue, hub: Hub::new(metrics, move |key| woken.add(key)), stores }
    }

    async fn serve(&self, handles: &Handles) -> String {
        let (flags, config) = (&self.flags, &handles.config);
        let settings = EdgeSettings {
            agent_url: flags.edge_agent_url.clone(),
            knowledge_base_url: flags.edge_knowledge_base_url.clone(),
            initializer_image: flags.edge_initializer_image.clone(),
            literal_credentials: flags.edge_literal_credentials,
            report_timeout: flags.edge_report_timeout,
            restart_limit: config.jobs.restart_limit,
        };
        let updater = &EdgeUpdater::new(handles, &settings, &self.hub, &self.stores);
        let workers =
            (0..config.workers).map(|_| work(&self.queue, move |key| async move { updater.pass(&key).await }));
        let secret_name = trust::secret_name(config.context.scope.as_deref());
        let secret = (!flags.edge_open).then_some((&*config.home, &*secret_name));
        let hub =
            listen::serve(self.hub.clone(), &handles.cluster.client, flags.edge_address, secret, updater.all_routed());
        tokio::select! {
            Err(why) = hub => format!("cannot open the hub: {why}"),
            _ = join_all(workers) => "the workers for edge jobs stopped".into(),
        }
    }
}

impl Extension for EdgeExtension {
    fn run<'a>(&'a self, handles: &'a Handles) -> BoxFuture<'a, String> {
        self.serve(handles).boxed()
    }

    fn crds(&self) -> Vec<Value> {
        api::crds()
    }

    fn watches<'a>(&'a self, cluster: &'a Cluster) -> Vec<Watch<'a>> {
        let stores = self.stores.0.iter();
        stores.map(|(kind, store)| cluster.caches.follow(&cluster.client, store, kind.kind().0, None)).collect()
    }

    fn pod_reader(&self) -> Option<PodReader> {
        Some(decode::worker)
    }

    fn on_pod_change(&self, details: &dyn PodDetails) {
        (details as &dyn Any).downcast_ref::<Worker>().inspect(|worker| self.queue.add(&worker.job));
    }

    fn dashboard_rows(&self) -> Vec<Value> {
        let mut jobs: Vec<_> = EdgeKind::JOBS.iter().flat_map(|kind| self.stores.0[kind].all()).collect();
        jobs.sort_by(|a, b| (&a.key.namespace, &a.key.name).cmp(&(&b.key.namespace, &b.key.name)));
        jobs.iter().map(|job| views::dashboard_row(job)).collect()
    }
}
