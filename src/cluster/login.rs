//! Finds the cluster, the way to it and the user's credentials, as `kubectl` does.

use std::{env, path::PathBuf, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{
    Config,
    client::ClientBuilder,
    config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tower::{buffer::BufferLayer, filter::AsyncFilterLayer};

use super::{oidc::Oidc, proxy};
use crate::model::printable;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const QUEUED_REQUESTS: usize = 1024;

/// Where to find the cluster. What is not given is found as `kubectl` finds it, or else in the pod.
#[derive(Clone, Debug, Default)]
pub struct Login {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// The API server's URL, in place of the kubeconfig's.
    pub server: Option<http::Uri>,
    /// Use the pod's service account, whatever else is given.
    pub in_cluster: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot use the kubeconfig: {0}")]
    Kubeconfig(String),
    #[error("cannot use the proxy: {0}")]
    Proxy(String),
    #[error("no cluster to use: give --kubeconfig, set KUBECONFIG or run in a pod ({0})")]
    NoCluster(String),
    #[error("cannot reach the cluster at {server}: {cause}")]
    Unreachable { server: String, cause: String },
}

impl Login {
    /// A client that has sent nothing yet, and its server's URL.
    pub(super) async fn client(&self) -> Result<(kube::Client, String), ConnectError> {
        let (mut config, oidc) = self.configuration().await?;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        // The library's retries would repeat POSTs, beneath the rate limit.
        config.default_retry = false;
        let server = config.cluster_url.to_string();
        let builder = ClientBuilder::try_from(config).map_err(|error| match error {
            // Its message quotes the URL, which may hold a password.
            kube::Error::ProxyProtocolUnsupported { .. } => {
                ConnectError::Proxy("its URL must begin with http://, https:// or socks5://".into())
            }
            error => ConnectError::Kubeconfig(one_line(&error)),
        })?;
        let Some(oidc) = oidc else { return Ok((builder.build(), server)) };
        let authorize = AsyncFilterLayer::new(move |request| oidc.clone().authorize(request));
        // The filter needs a service that can be cloned.
        Ok((builder.with_layer(&BufferLayer::new(QUEUED_REQUESTS)).with_layer(&authorize).build(), server))
    }

    async fn configuration(&self) -> Result<(Config, Option<Oidc>), ConnectError> {
        let from_environment = |server: &http::Uri| {
            proxy::from_environment(server, |name| env::var(name).ok()).map_err(ConnectError::Proxy)
        };
        if self.in_cluster {
            return Ok((Config::incluster().map_err(|error| ConnectError::NoCluster(one_line(&error)))?, None));
        }
        if let (Some(server), None) = (&self.server, &self.kubeconfig) {
            let mut config = Config::new(server.clone());
            config.proxy_url = from_environment(server)?;
            return Ok((config, None));
        }
        let in_pod = |why| Ok((Config::incluster().map_err(|_| ConnectError::NoCluster(why))?, None));
        let file = match self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
            Ok(file) => file,
            Err(KubeconfigError::ReadConfig(cause, path)) if self.kubeconfig.is_none() && self.context.is_none() => {
                return in_pod(format!("{}: {cause}", path.display()));
            }
            Err(KubeconfigError::FindPath) => return in_pod("there is no home directory".into()),
            Err(error) => return Err(unusable(error)),
        };
        let chosen = self.context.as_ref().or(file.current_context.as_ref());
        let context = file.contexts.iter().find(|named| Some(&named.name) == chosen);
        let context = context.and_then(|named| named.context.clone()).unwrap_or_default();
        let cluster = file.clusters.iter().find(|named| named.name == context.cluster);
        let cluster = cluster.and_then(|named| named.cluster.clone()).unwrap_or_default();
        let own_proxy = cluster.proxy_url.as_ref().and_then(|url| url.parse().ok());
        let user = file.auth_infos.iter().find(|named| Some(&named.name) == context.user.as_ref());
        let user = user.and_then(|named| named.auth_info.clone()).unwrap_or_default();

        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match Config::from_custom_kubeconfig(file, &options).await {
            Err(KubeconfigError::ParseNoProxy(_)) => assemble(&cluster, user, context.namespace)
                .ok_or_else(|| ConnectError::Kubeconfig("its server or certificate authority cannot be read".into()))?,
            loaded => loaded.map_err(unusable)?,
        };
        config.cluster_url = self.server.clone().unwrap_or(config.cluster_url);
        config.proxy_url = if own_proxy.is_some() { own_proxy } else { from_environment(&config.cluster_url)? };
        let provider = config.auth_info.auth_provider.take_if(|provider| provider.name == "oidc");
        let oidc = provider.map(|provider| Oidc::new(context.user.unwrap_or_default(), provider.config, self.files()));
        Ok((config, oidc))
    }

    /// The kubeconfigs that are merged, in order of precedence.
    fn files(&self) -> Vec<PathBuf> {
        match (&self.kubeconfig, env::var_os("KUBECONFIG").filter(|list| !list.is_empty())) {
            (Some(file), _) => vec![file.clone()],
            (None, Some(list)) => env::split_paths(&list).collect(),
            (None, None) => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        }
    }
}

/// Stands in for the library's loader, which gives up on a `NO_PROXY` with a stray comma although `kubectl` does not.
fn assemble(cluster: &Cluster, mut user: AuthInfo, namespace: Option<String>) -> Option<Config> {
    let mut config = Config::new(cluster.server.as_ref()?.parse().ok()?);
    let authorities = match (&cluster.certificate_authority_data, &cluster.certificate_authority) {
        (Some(data), _) => Some(BASE64_STANDARD.decode(data).ok()?),
        (None, Some(file)) => Some(std::fs::read(file).ok()?),
        (None, None) => None,
    };
    if let Some(pem) = authorities {
        let certificates = CertificateDer::pem_slice_iter(&pem).map(|found| Some(found.ok()?.to_vec()));
        config.root_cert = Some(certificates.collect::<Option<_>>()?);
    }
    if let Some(plugin) = user.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = Some(cluster.try_into().ok()?);
    }
    config.default_namespace = namespace.unwrap_or(config.default_namespace);
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    (config.tls_server_name, config.auth_info) = (cluster.tls_server_name.clone(), user);
    Some(config)
}

fn unusable(error: KubeconfigError) -> ConnectError {
    ConnectError::Kubeconfig(one_line(&error))
}

/// A parser's message goes on to quote the file, which holds credentials.
fn one_line(error: &dyn std::error::Error) -> String {
    printable(error.to_string().lines().next().unwrap_or_default())
}
