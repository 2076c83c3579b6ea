//! How hub and node know each other, with no certificate authority.
//!
//! The hub makes its own certificate and keeps it in a Secret. Enrolling a node puts the digest of a random token beside it,
//! and gives the node a ticket with the token and the certificate, which is the only one that the node then trusts.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::{digest, rand};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::http_client::cryptography;

/// The name in the certificate, at whatever address the hub is reached.
pub const HUB_NAME: &str = "bellows-hub";
const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";

pub fn secret_name(scope: Option<&str>) -> String {
    scope.map_or(HUB_NAME.into(), |namespace| format!("{HUB_NAME}-{namespace}"))
}

/// The Secret's key for a node.
pub fn entry(node: &str) -> String {
    format!("node.{node}")
}

pub fn digest(token: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest::digest(&digest::SHA256, token.as_bytes()))
}

/// The data of a new Secret.
pub fn new_identity() -> Result<Value, String> {
    let made = rcgen::generate_simple_self_signed([HUB_NAME.into()]).map_err(|error| error.to_string())?;
    Ok(json!({CERTIFICATE: made.cert.pem(), KEY: made.signing_key.serialize_pem()}))
}

pub fn acceptor(secret: &BTreeMap<String, String>) -> Result<TlsAcceptor, String> {
    let pem = |key: &str| secret.get(key).map_or(&[][..], |text| text.as_bytes());
    let certificate = CertificateDer::from_pem_slice(pem(CERTIFICATE)).map_err(|_| "its tls.crt is no certificate")?;
    let key = PrivateKeyDer::from_pem_slice(pem(KEY)).map_err(|_| "its tls.key is no private key")?;
    let config = ServerConfig::builder_with_provider(cryptography().into())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key);
    config.map(|config| Arc::new(config).into()).map_err(|error| error.to_string())
}

#[derive(Serialize, Deserialize)]
pub struct Ticket {
    pub node: String,
    pub token: String,
    certificate: String,
}

impl Ticket {
    pub fn new(node: &str, secret: &BTreeMap<String, String>) -> Result<Self, &'static str> {
        let bytes: [u8; 32] =
            rand::generate(&rand::SystemRandom::new()).map_err(|_| "the system has no random numbers")?.expose();
        let certificate = secret.get(CERTIFICATE).ok_or("the hub's Secret has no tls.crt")?.clone();
        Ok(Self { node: node.into(), token: BASE64_URL_SAFE_NO_PAD.encode(bytes), certificate })
    }

    pub fn connector(&self) -> Result<TlsConnector, String> {
        let mut roots = RootCertStore::empty();
        let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes()).ok();
        certificate.and_then(|certificate| roots.add(certificate).ok()).ok_or("the ticket's certificate is damaged")?;
        let config = ClientConfig::builder_with_provider(cryptography().into())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Arc::new(config).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_ticket_trusts_only_the_hub_that_made_it() {
        let [ours, other] = [(); 2].map(|()| serde_json::from_value(new_identity().unwrap()).unwrap());
        let connector = Ticket::new("n1", &ours).unwrap().connector().unwrap();
        for (secret, is_trusted) in [(&ours, true), (&other, false)] {
            let (node, hub) = tokio::io::duplex(1 << 16);
            let connecting = connector.connect(HUB_NAME.try_into().unwrap(), node);
            let (connected, _) = tokio::join!(connecting, acceptor(secret).unwrap().accept(hub));
            assert_eq!(connected.is_ok(), is_trusted);
        }
    }
}
