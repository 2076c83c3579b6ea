//! Which proxy the environment names for the API server, by the rules that `kubectl` follows.
//!
//! The library's own rules differ: it proxies loopback, and to it a domain in `NO_PROXY` does not cover its subdomains.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

pub fn from_environment(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Uri>, String> {
    let either = |name: &str| {
        [name.to_owned(), name.to_lowercase()].iter().find_map(|name| variable(name).filter(|text| !text.is_empty()))
    };
    let (name, usual_port) =
        if server.scheme_str() == Some("http") { ("HTTP_PROXY", 80) } else { ("HTTPS_PROXY", 443) };
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let port = server.port_u16().unwrap_or(usual_port);
    let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    let exemptions = either("NO_PROXY").unwrap_or_default().to_lowercase();
    let is_exempt = is_local || exemptions.split(',').any(|entry| covers(entry.trim(), &host, port));
    let Some(proxy) = either(name).filter(|_| !is_exempt) else { return Ok(None) };
    let url = if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
    // The value is not quoted, as it may hold a password.
    url.parse().map(Some).map_err(|_| format!("{name} is not a URL"))
}

/// Whether one entry of `NO_PROXY` exempts the server.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    let address = host.parse::<IpAddr>().ok();
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let name = match entry.rsplit_once(':').filter(|_| entry.parse::<IpAddr>().is_err()) {
        Some((name, only)) if only.parse() == Ok(port) => name.trim_matches(['[', ']']),
        Some(_) => return false,
        None => entry,
    };
    match (address, name.strip_prefix("*.").or(name.strip_prefix('.'))) {
        _ if entry == "*" => true,
        (Some(address), _) => name.parse() == Ok(address),
        (None, Some(parent)) => host.ends_with(&format!(".{parent}")),
        (None, None) => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_and_loopback_are_exempt_as_they_are_for_kubectl() {
        for (server, exemptions, is_proxied) in [
            ("https://api.corp.example", "", true),
            ("https://api.corp.example", "other, CORP.example", false),
            ("https://api.corp.example", "orp.example", true),
            ("https://api.corp.example", "*.corp.example", false),
            ("https://corp.example", ".corp.example", true),
            ("https://corp.example", "corp.example:443", false),
            ("https://corp.example:6443", "corp.example:443", true),
            ("https://10.1.2.3", "10.0.0.0/8", false),
            ("https://10.1.2.3", "2.3,11.0.0.0/8", true),
            ("https://[fd00::1]:6443", "fd00::1", false),
            ("https://corp.example", "*", false),
            ("https://corp.example", ",other,,", true),
            ("https://127.0.0.1:6443", "", false),
            ("https://localhost", "", false),
            ("http://corp.example", "", false),
        ] {
            let variable = |name: &str| match name {
                "https_proxy" => Some("proxy:3128".to_owned()),
                "NO_PROXY" => Some(exemptions.to_owned()),
                _ => None,
            };
            let proxy = from_environment(&server.parse().unwrap(), variable).unwrap();
            assert_eq!(proxy, is_proxied.then(|| Uri::from_static("http://proxy:3128")), "{server} {exemptions}");
        }
    }
}
