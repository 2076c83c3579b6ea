//! Says until when a plan holds if nothing but the time changes.
