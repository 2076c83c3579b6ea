//! What is kept of the logs of all of a job's pods, within a size that the API server stores lightly.

use std::io::{self, BufReader, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, read::GzDecoder, read::GzEncoder};
use serde::{Deserialize, Serialize};

use super::excerpt::{Excerpt, MOST_BYTES};
use crate::model::{Slot, Time};

const MOST_COMPRESSED_BYTES: usize = 256 << 10;
const MOST_TEXT_BYTES: usize = 2 << 20;
const MOST_EXCERPTS: usize = 400;
/// Escapes can make JSON of six times the text.
const MOST_JSON_BYTES: u64 = 8 * MOST_TEXT_BYTES as u64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SavedLog {
    /// Oldest first.
    pub pods: Vec<PodLog>,
    /// How many pods' logs there was no space for.
    pub dropped: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodLog {
    pub role: String,
    pub index: u32,
    pub uid: String,
    pub created: Time,
    pub lacks_start: bool,
    /// A supervisor has copied all of it to the job's volume, if the job has one.
    pub is_copied: bool,
    pub attempts: Vec<Excerpt>,
    /// Why the rest of it could not be read.
    pub error: Option<String>,
}

impl PodLog {
    pub fn slot(&self) -> Slot {
        Slot { role: self.role.as_str().into(), index: self.index }
    }

    pub fn is_whole(&self) -> bool {
        !self.lacks_start && self.error.is_none() && self.attempts.iter().all(|attempt| attempt.cut == 0)
    }
}

impl SavedLog {
    pub fn decode(data: &str) -> io::Result<Self> {
        let compressed = BASE64_STANDARD.decode(data).map_err(io::Error::other)?;
        Ok(serde_json::from_reader(BufReader::new(GzDecoder::new(&compressed[..]).take(MOST_JSON_BYTES)))?)
    }

    /// A new daemon may read a pod's log a second time.
    pub fn add(&mut self, log: PodLog) {
        match self.pods.iter_mut().find(|known| known.uid == log.uid) {
            Some(known) if log.error.is_none() => *known = log,
            Some(_) => {}
            None => self.pods.push(log),
        }
        self.pods.sort_by_key(|pod| (pod.created, pod.index));
    }

    /// Shortens all attempts alike until they fit.
    pub fn encode(mut self) -> io::Result<String> {
        let excerpts = |pods: &[PodLog]| pods.iter().map(|pod| pod.attempts.len().max(1)).sum::<usize>();
        while excerpts(&self.pods) > MOST_EXCERPTS {
            // Rank 0 prints the most that matters, and its first pod how it all began.
            let others = self.pods[..self.pods.len() / 2].iter().position(|pod| pod.index > 0);
            self.pods.remove(others.unwrap_or(1).min(self.pods.len() - 1));
            self.dropped += 1;
        }
        let mut bytes = MOST_BYTES.min(MOST_TEXT_BYTES / excerpts(&self.pods).max(1));
        loop {
            self.pods.iter_mut().flat_map(|pod| &mut pod.attempts).for_each(|attempt| attempt.shorten(bytes));
            let mut compressed = Vec::new();
            GzEncoder::new(&serde_json::to_vec(&self)?[..], Compression::default()).read_to_end(&mut compressed)?;
            if compressed.len() <= MOST_COMPRESSED_BYTES || bytes == 0 {
                return Ok(BASE64_STANDARD.encode(compressed));
            }
            bytes /= 2;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::logs::Excerpts;

    #[test]
    fn logs_that_do_not_compress_stay_within_the_limit_and_keep_the_first_pod_and_the_latest() {
        let (mut saved, mut random) = (SavedLog::default(), fastrand::Rng::with_seed(1));
        for number in 0..500 {
            let mut excerpts = Excerpts::default();
            (0..100).for_each(|line| excerpts.push(&format!("{line} {:x}", random.u128(..))));
            let (uid, created) = (number.to_string(), Time::from_timestamp(number.into(), 0).unwrap());
            saved.add(PodLog { index: number % 8, uid, created, attempts: excerpts.finish(), ..PodLog::default() });
        }
        let data = saved.encode().unwrap();
        let SavedLog { pods, dropped } = SavedLog::decode(&data).unwrap();
        assert!(data.len() <= MOST_COMPRESSED_BYTES * 4 / 3 + 4);
        assert_eq!((dropped, &*pods[0].uid, &*pods[399].uid), (100, "0", "499"));
        let Excerpt { start, cut, end } = &pods[0].attempts[0];
        assert!(start[0].starts_with("0 ") && *cut > 0 && end[end.len() - 1].starts_with("99 "));
    }
}
