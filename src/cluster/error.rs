//! Why a request failed, sorted by what its caller can do about it.

use crate::{http_client::root_cause, model::printable};

/// Each holds the API server's own words, where it answered.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The same request may succeed later.
    #[error("{1}")]
    Retry(Transient, String),
    /// The object is not as the request took it to be.
    #[error("{1}")]
    Conflict(Conflict, String),
    /// The request fails until something in the cluster changes.
    #[error("{1}")]
    Refused(Refusal, String),
    /// The request itself is wrong.
    #[error("{0}")]
    Invalid(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transient {
    /// Nothing is known of whether the request took effect.
    NoAnswer,
    TooManyRequests,
    ServerError,
    /// It was not sent, because this daemon may have lost the lease.
    Fenced,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conflict {
    AlreadyExists,
    /// The object that the request's UID or version describes is not there.
    Precondition,
    Modified,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Unauthorized,
    Forbidden,
    NotFound,
    Quota,
    /// An admission webhook or policy has denied the object.
    Policy,
    /// An admission webhook failed, or answered with a code of its own.
    Webhook,
}

impl Error {
    pub fn from_answer(code: u16, message: String) -> Self {
        let says = |words: &str| message.contains(words);
        // A message also quotes the object's name, which could be any one of these words.
        match code {
            400 | 403 | 422 if says("exceeded quota") => Self::Refused(Refusal::Quota, message),
            401 => Self::Refused(Refusal::Unauthorized, message),
            403 => Self::Refused(Refusal::Forbidden, message),
            404 => Self::Refused(Refusal::NotFound, message),
            400 | 413 | 422 if says("admission webhook") || says("AdmissionPolicy") => {
                Self::Refused(Refusal::Policy, message)
            }
            // A later object of the same name refuses to have its UID changed.
            422 if says("metadata.uid: ") && says("field is immutable") => {
                Self::Conflict(Conflict::Precondition, message)
            }
            400 | 413 | 422 => Self::Invalid(message),
            _ if says("admission webhook") || says("calling webhook") => Self::Refused(Refusal::Webhook, message),
            409 if says("already exists") => Self::Conflict(Conflict::AlreadyExists, message),
            409 if says("Precondition failed") || says("in the precondition") => {
                Self::Conflict(Conflict::Precondition, message)
            }
            409 => Self::Conflict(Conflict::Modified, message),
            429 => Self::Retry(Transient::TooManyRequests, message),
            _ => Self::Retry(Transient::ServerError, message),
        }
    }

    pub(super) fn from_kube(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::from_answer(status.code, printable(&status.message)),
            other => Self::no_answer(root_cause(&other)),
        }
    }

    pub fn no_answer(why: impl Into<String>) -> Self {
        Self::Retry(Transient::NoAnswer, why.into())
    }

    pub fn is(&self, refusal: Refusal) -> bool {
        matches!(self, Self::Refused(why, _) if *why == refusal)
    }

    /// Whether the object that the request was about is not there. After any other conflict it still is.
    pub fn is_gone(&self) -> bool {
        matches!(self, Self::Refused(Refusal::NotFound, _) | Self::Conflict(Conflict::Precondition, _))
    }

    /// Whether the API server will not take the object that was sent. Anything else says nothing about that object.
    pub fn is_rejection(&self) -> bool {
        matches!(self, Self::Refused(..) | Self::Invalid(_)) && !self.is(Refusal::Unauthorized)
    }

    /// Whether trying again is of no use until an administrator acts.
    pub fn is_permanent(&self) -> bool {
        matches!(self, Self::Refused(..) | Self::Invalid(_)) && !self.is(Refusal::Webhook)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failed_precondition_makes_a_conflict_mean_that_the_object_is_gone() {
        for (why, is_gone) in [
            ("Precondition failed: UID in precondition: a, UID in object meta: b", true),
            ("the UID in the precondition (a) does not match the UID in record (b)", true),
            ("the object has been modified; please apply your changes to the latest version", false),
        ] {
            let message = format!("Operation cannot be fulfilled on pods \"p\": {why}");
            assert_eq!(Error::from_answer(409, message).is_gone(), is_gone, "{why}");
        }
    }

    #[test]
    fn an_objects_name_does_not_change_what_its_conflict_means() {
        for name in ["preconditioner", "webhook-tuner"] {
            let message = format!("Operation cannot be fulfilled on pods \"{name}\": the object has been modified");
            assert!(matches!(Error::from_answer(409, message), Error::Conflict(Conflict::Modified, _)), "{name}");
        }
    }

    #[test]
    fn a_policys_denial_is_not_taken_for_a_missing_right() {
        let denial =
            Error::from_answer(400, "admission webhook \"p\" denied the request: image cannot be latest".into());
        assert!(denial.is(Refusal::Policy));
    }

    #[test]
    fn only_an_answer_about_the_object_itself_is_a_rejection() {
        for (code, message, is_rejection) in [
            (403, "pods \"p\" is forbidden: exceeded quota: gpus", true),
            (422, "Pod \"p\" is invalid: fieldPath: Unsupported value: supported values: \"metadata.uid\"", true),
            (400, "admission webhook \"policy\" denied the request", true),
            (500, "Internal error occurred: failed calling webhook \"policy\"", true),
            (500, "etcdserver: request timed out", false),
            (429, "too many requests", false),
            (409, "pods \"p\" already exists", false),
            (401, "Unauthorized", false),
        ] {
            assert_eq!(Error::from_answer(code, message.into()).is_rejection(), is_rejection, "{message}");
        }
    }
}
