//! Keeps FfDL's coordination keys beside the real work, and passes on their word to halt.

use std::time::Duration;

use super::{Controller, now};
use crate::kinds::ffdl::Keys;

const INTERVAL: Duration = Duration::from_secs(1);

impl Controller {
    pub(super) async fn coordinate_for_ever(&self, mut keys: Keys) {
        let mut is_away = false;
        loop {
            let kept = keys.keep(&self.cluster.caches.jobs(), now()).await;
            match (&kept, std::mem::replace(&mut is_away, kept.is_err())) {
                (Err(error), false) => {
                    tracing::warn!(error, "etcd does not answer (S201); the coordination keys will catch up")
                }
                (Ok(_), true) => tracing::info!("etcd answers again"),
                _ => {}
            }
            for job in kept.into_iter().flatten() {
                self.updater(&job).notes.lock().is_halt_requested = true;
                self.signals.queue.add(&job);
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }
}
