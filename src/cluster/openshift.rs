//! OpenShift gives each namespace a range of user ids. It refuses any other, and fills one in where a pod names none.

use serde_json::Value;

use super::Error;
use crate::api::users::without_our_users;

/// The pod to send instead, if the refusal may be of a user that Bellows chose.
///
/// Asking first and then giving way keeps a transfer root wherever its service account is allowed that.
pub fn second_try(pod: &Value, refusal: &Error) -> Option<Value> {
    refusal
        .to_string()
        .contains("unable to validate against any security context constraint")
        .then(|| without_our_users(pod))?
}
