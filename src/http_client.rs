//! HTTP to anything but the API server.

use std::time::Duration;

use reqwest::{Client, ClientBuilder, Url};

use crate::model::printable;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest silence in an answer. A whole download may take any time.
pub const READ_TIMEOUT: Duration = Duration::from_secs(120);

#[allow(deprecated, reason = "it is the one that the Kubernetes client uses, and the other doubles the build")]
pub fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// The libraries leave this to the program, and panic without it.
pub fn choose_cryptography() {
    // It fails only if it has been done.
    let _ = cryptography().install_default();
}

/// On a system without certificates, plain HTTP still works.
pub fn http_client(adjust: impl Fn(ClientBuilder) -> ClientBuilder) -> Result<Client, String> {
    choose_cryptography();
    let builder = || {
        let named = Client::builder().user_agent(concat!("bellows/", env!("CARGO_PKG_VERSION")));
        adjust(named.connect_timeout(CONNECT_TIMEOUT).read_timeout(READ_TIMEOUT))
    };
    builder().build().or_else(|_| builder().tls_certs_only([]).build()).map_err(|error| root_cause(&error))
}

/// The outer errors quote the URL, which may hold a token.
pub fn describe(error: reqwest::Error) -> String {
    root_cause(&error.without_url())
}

/// Only its first line: a parser's message goes on to quote the file, which may hold credentials.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| printable(error.to_string().lines().next().unwrap_or_default()), root_cause)
}

/// Checked here and not by the flag's parser, which would print a token that is in it.
pub fn parse_url(flag: &str, text: &str) -> Result<Url, String> {
    let parsed = text.trim().parse().ok().filter(|url: &Url| ["http", "https"].contains(&url.scheme()));
    parsed.ok_or_else(|| format!("{flag}: write an address that begins with http:// or https://"))
}
