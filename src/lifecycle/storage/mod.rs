//! The stages around the training: a job's volume, fetching its inputs, and storing its outputs before it finishes.
//!
//! On a shared volume each transfer is a pod of its own. On scratch the transfers run inside the job's own pods.

mod inputs;
mod outputs;
mod scratch;
mod transfer;
mod volume;

pub use inputs::{check_code, check_scratch_fetch, prepare_volume};
pub use outputs::{describe_storing, has_outputs, store_outputs};
pub use scratch::{record_scratch, spare_unstored};
pub use transfer::transfer_actions;
pub use volume::{adoption, claim_manifest, claim_op, has_inputs, lacks_volume, record_ops};
