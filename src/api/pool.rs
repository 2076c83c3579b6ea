//! FfDL's list of volume claims that jobs share.

use serde::Deserialize;

use crate::model::{PoolClaim, decode_text};

/// Each is looked up for every job that needs a volume.
const MOST_CLAIMS: usize = 100;

#[derive(Deserialize)]
struct File {
    #[serde(rename = "static-volumes-v2", deserialize_with = "Option::deserialize")]
    entries: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
struct Entry {
    name: String,
    status: Option<String>,
    zone: Option<String>,
}

/// The entries whose status is active, or not given.
pub fn read_pool(file: &[u8]) -> Result<Vec<PoolClaim>, String> {
    let text = decode_text(file)
        .map_err(|_| "it is neither UTF-8 nor UTF-16 with a byte order mark; save the file as UTF-8")?;
    let files: Vec<File> =
        serde_saphyr::from_multiple_with_options(&text, serde_saphyr::options! {with_snippet: false})
            .map_err(|error| error.to_string())?;
    let entries = files.into_iter().flat_map(|file| file.entries).flatten();
    let active =
        entries.filter(|entry| entry.status.as_ref().is_none_or(|status| status.trim().eq_ignore_ascii_case("active")));
    let claim = |Entry { name, zone, .. }| PoolClaim {
        name: name.trim().into(),
        zone: zone.map(|zone| zone.trim().to_owned()).filter(|zone| !zone.is_empty()),
    };
    let claims: Vec<_> = active.map(claim).collect();
    if claims.len() > MOST_CLAIMS { Err(format!("it has more than {MOST_CLAIMS} active claims")) } else { Ok(claims) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_is_judged_by_its_own_status_and_a_broken_file_says_why() {
        let file = "\u{feff}static-volumes-v2:\r\n- {name: a, status: active, zlabel: x}\r\n- {name: b, status: draining}\r\n- {name: c, zone: z1}\r\n";
        let claim = |name: &str, zone: Option<&str>| PoolClaim { name: name.into(), zone: zone.map(Into::into) };
        assert_eq!(read_pool(file.as_bytes()), Ok(vec![claim("a", None), claim("c", Some("z1"))]));
        for empty in ["", "# none\n", "static-volumes-v2:\n"] {
            assert_eq!(read_pool(empty.as_bytes()), Ok(Vec::new()));
        }
        assert!(read_pool(b"static-volumes: []").unwrap_err().contains("static-volumes-v2"));
    }
}
