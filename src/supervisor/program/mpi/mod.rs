//! Lets one `mpirun` start ranks in all of a job's trainers, without SSH.
//!
//! Each pod of an MPI job runs `agent` as its attempt's command. In a trainer that is a `server` for remote commands. In
//! the launcher it waits for those servers and then runs the user's command, whose `ssh` is our `client`.

mod agent;
mod client;
mod files;
mod network;
mod ranks;
mod server;
mod ssh;
mod stopping;
mod wire;

pub use agent::run;
pub use files::{prepare, read_verdict};
pub use network::print_addresses;
pub use ssh::{is_stand_in, stand_in};
pub use stopping::Stopping;
