//! Wires the daemon together: signals, the connection, the lease, the CRDs and the controller.

use std::{
    pin::pin,
    sync::{Arc, Once},
    time::Duration,
};

use clap::ArgMatches;
use tokio::signal::unix::{SignalKind, signal};

use super::{Error, flags::RunFlags, plugin::Plugins};
use crate::{
    api,
    cluster::{Client, Lease, install_crds},
    controller::{self, Attached},
    http_client::parse_url,
    kinds,
    web::{self, Address, Dashboard, Monitor},
};

const WITHOUT_IMAGE: &str = "without --transfer-image, trainers get no supervisor: each resize replaces their pods, and \
    their logs are not copied to the job's volume. Jobs with inputs, outputs or code in S3 cannot start";
const METRICS_PORT: u16 = 9810;
const DASHBOARD_PORT: u16 = 9811;
const RELEASE_PATIENCE: Duration = Duration::from_secs(2);

pub fn run(flags: RunFlags, matches: &ArgMatches, plugins: Plugins, warnings: &[String]) -> Result<(), Error> {
    flags.log.start();
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    // Handing requests between threads costs more than a second one gains. Plans run beside this one.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let result = runtime.block_on(serve(flags, matches, plugins));
    // A name lookup or a plan may still be running, and nothing depends on either.
    runtime.shutdown_background();
    result
}

async fn serve(flags: RunFlags, matches: &ArgMatches, plugins: Plugins) -> Result<(), Error> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = pin!(async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
    });
    let (login, monitor) = (flags.login(), Arc::new(Monitor::default()));
    let attached = attach(&flags, matches, plugins, &monitor)?;
    let announce = open_ports(&flags, &monitor).await?;
    let client = tokio::select! {
        client = Client::connect(&login, flags.api_qps, monitor.metrics.clone()) => client?,
        () = &mut stop => return Ok(()),
    };
    if !flags.leader_elect {
        // Otherwise the requests for the lease show whether the API server answers.
        tokio::spawn(client.clone().keep_in_contact());
        return lead(client, (&flags, matches), attached, &monitor, announce, stop).await;
    }

    let name = flags.namespace.as_ref().map_or("bellows".into(), |namespace| format!("bellows-{namespace}"));
    let lease =
        Lease::new(client.clone(), flags.lease_namespace.as_deref().unwrap_or(client.default_namespace()), name);
    let stand_by = || {
        monitor.set_standing_by(true);
        announce();
    };
    let result = tokio::select! {
        taken = lease.acquire(stand_by) => Some(taken.map_err(Error::Lease)?),
        () = &mut stop => None,
    };
    let result = match result {
        Some(()) => tokio::select! {
            result = lead(client, (&flags, matches), attached, &monitor, announce, stop) => result,
            successor = lease.keep() => return Err(Error::LeaseLost(successor)),
        },
        None => Ok(()),
    };
    if !matches!(tokio::time::timeout(RELEASE_PATIENCE, lease.release()).await, Ok(Ok(()))) {
        tracing::warn!("could not release the lease; it will expire instead");
    }
    result
}

/// Starts the task that posts notifications.
fn attach(flags: &RunFlags, matches: &ArgMatches, plugins: Plugins, monitor: &Monitor) -> Result<Attached, Error> {
    let url = flags.notify_url.as_ref().filter(|text| !text.is_empty()).map(|text| parse_url("--notify-url", text));
    let notifier =
        url.transpose().map_err(Error::Misuse)?.map(controller::notifier).transpose().map_err(Error::Input)?;
    let notifier = notifier.map(|(notifier, poster)| (tokio::spawn(poster), notifier).1);
    let mut extensions: Vec<_> =
        plugins.iter().filter_map(|plugin| plugin.extension(matches, &monitor.metrics)).collect();
    for kind in kinds::ALL {
        extensions.extend(kind.extension(matches)?);
    }
    Ok(Attached { notifier, state_reader: monitor.state.clone(), extensions })
}

/// Returns what logs their addresses, once. That waits for a good start, so that a bad one is a single line.
async fn open_ports(flags: &RunFlags, monitor: &Arc<Monitor>) -> Result<impl Fn() + Clone + use<>, Error> {
    let metrics = web::serve(monitor.routes(), flags.metrics_address, METRICS_PORT).await;
    let metrics = metrics.map_err(|cause| Error::Listen("--metrics-address", cause))?;
    let own = flags.dashboard_address.and_then(Address::ip).map(|address| address.to_string());
    let dashboard = Dashboard::new(
        monitor.state.clone(),
        monitor.metrics.clone(),
        flags.dashboard_hosts.iter().cloned().chain(own).collect(),
    );
    let pages = web::serve(dashboard.routes(), flags.dashboard_address, DASHBOARD_PORT).await;
    let pages = pages.map_err(|cause| Error::Listen("--dashboard-address", cause))?;
    if pages.is_some() {
        tokio::spawn(dashboard.record_for_ever());
    }
    let once = Arc::new(Once::new());
    Ok(move || {
        once.call_once(|| {
            metrics.inspect(|address| tracing::info!("metrics at http://{address}/metrics"));
            pages.inspect(|address| tracing::info!("dashboard at http://{address}/"));
        });
    })
}

async fn lead(
    client: Client,
    (flags, matches): (&RunFlags, &ArgMatches),
    attached: Attached,
    monitor: &Monitor,
    announce: impl FnOnce(),
    mut stop: impl Future<Output = ()> + Unpin,
) -> Result<(), Error> {
    monitor.set_standing_by(false);
    let prepare = async {
        let home = flags.lease_namespace.as_deref().unwrap_or(client.default_namespace());
        let config = flags.config(matches, client.api_server_ip().await, (*client.server).clone(), home);
        if flags.install_crds {
            let others = attached.extensions.iter().flat_map(|extension| extension.crds());
            let crds = config.context.served().map(|api| api.crd()).chain(api::crd::supporting()).chain(others);
            install_crds(&client, crds.collect()).await.map_err(Error::Install)?;
        }
        for extension in &attached.extensions {
            extension.prepare(&client).await.map_err(|error| Error::Input(error.to_string()))?;
        }
        Ok::<_, Error>(config)
    };
    let config = tokio::select! {
        config = prepare => config?,
        () = &mut stop => return Ok(()),
    };
    let lacks_image = config.jobs.storage.transfer_image.is_none();
    let on_ready = || {
        announce();
        lacks_image.then(|| tracing::warn!("{WITHOUT_IMAGE}"));
    };
    Ok(controller::run(client, config, attached, on_ready, stop).await?)
}
