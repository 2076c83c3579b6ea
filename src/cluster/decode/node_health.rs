//! The conditions by which health monitors say that a node is broken.

use super::pod::Condition;
use crate::model::BadCondition;

/// node-problem-detector's, and NVSentinel's from the kernel's log. NVSentinel's from DCGM are all named `Gpu...Watch`.
const BAD_WHEN_TRUE: [&str; 9] = [
    "ContainerRuntimeUnhealthy",
    "CperHardwareErrorFatal",
    "KernelDeadlock",
    "KubeletUnhealthy",
    "ReadonlyFilesystem",
    "XfsShutdown",
    "SysLogsGPUFallenOff",
    "SysLogsSXIDError",
    "SysLogsXIDError",
];
/// Those of EKS's node monitoring agent.
const BAD_WHEN_FALSE: [&str; 5] =
    ["AcceleratedHardwareReady", "ContainerRuntimeReady", "KernelReady", "NetworkingReady", "StorageReady"];

/// The one that has held for longest.
pub fn bad_condition(conditions: &[Condition]) -> Option<BadCondition> {
    let is_bad = |Condition { kind, status, .. }: &&Condition| match status.as_str() {
        "True" => BAD_WHEN_TRUE.contains(&kind.as_str()) || (kind.starts_with("Gpu") && kind.ends_with("Watch")),
        "False" => BAD_WHEN_FALSE.contains(&kind.as_str()),
        _ => false,
    };
    let bad = conditions.iter().filter(is_bad).min_by_key(|bad| (bad.last_transition_time, &bad.kind))?;
    let since = bad.last_transition_time.unwrap_or_default();
    Some(BadCondition { kind: bad.kind.clone(), status: bad.status.clone(), since })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn each_monitors_conditions_are_read_the_right_way_round() {
        for (kind, bad_when) in [
            ("KernelDeadlock", "True"),
            ("GpuMemWatch", "True"),
            ("SysLogsXIDError", "True"),
            ("AcceleratedHardwareReady", "False"),
            ("Ready", "never"),
            ("FrequentKubeletRestart", "never"),
        ] {
            for status in ["True", "False", "Unknown"] {
                let condition = from_value(json!({"type": kind, "status": status})).unwrap();
                assert_eq!(bad_condition(&[condition]).is_some(), status == bad_when, "{kind} {status}");
            }
        }
    }
}
