//! Exact resource amounts, in the scheduler's units: millicores for CPU, whole units for the rest.

use std::{fmt, sync::Arc};

use super::count;

pub type ResourceName = Arc<str>;

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
/// A pod's slot on its node. Every pod requests one.
pub const PODS: &str = "pods";

/// A Team's guarantee or limit of this and a name is for one GPU type.
const OF_GPU_TYPE: &str = "gpu.bellows.dev/";
/// This and a number count the devices that a claim's selectors pick from among their like.
pub const SELECTED_DEVICES: &str = "devices.bellows.dev/selected-";
/// A DeviceClass's name and this are a ResourceQuota's cap on its devices.
pub const CLASS_QUOTA: &str = ".deviceclass.resource.k8s.io/devices";
const NEURON_CORES: &str = "aws.amazon.com/neuroncore";

/// Amounts are capped here (an exbibyte), so that adding a few cannot overflow.
const LARGEST: i64 = 1 << 60;

/// Positive amounts by resource name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources(Vec<(ResourceName, i64)>);

impl Resources {
    pub fn get(&self, name: &str) -> i64 {
        self.0.iter().find(|(known, _)| **known == *name).map_or(0, |(_, amount)| *amount)
    }

    pub fn set(&mut self, name: &str, amount: i64) {
        match (self.0.binary_search_by(|(known, _)| (**known).cmp(name)), amount.clamp(0, LARGEST)) {
            (Ok(at), 0) => drop(self.0.remove(at)),
            (Ok(at), amount) => self.0[at].1 = amount,
            (Err(_), 0) => {}
            (Err(at), amount) => self.0.insert(at, (name.into(), amount)),
        }
    }

    /// The amounts, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&ResourceName, i64)> {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    pub fn add(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            self.set(name, self.get(name) + amount);
        }
    }

    /// Raises each amount to at least `other`'s.
    pub fn raise_to(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            self.set(name, self.get(name).max(amount));
        }
    }

    /// How many accelerators these are. A Neuron node offers the same chips by the core too.
    pub fn accelerators(&self) -> i64 {
        let whole = self.iter().filter(|(name, _)| is_accelerator(name) && &***name != NEURON_CORES);
        whole.map(|(_, amount)| amount).reduce(i64::saturating_add).unwrap_or_else(|| self.get(NEURON_CORES))
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.iter().all(|(name, amount)| self.get(name) >= amount)
    }
}

impl<N: AsRef<str>> FromIterator<(N, i64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (N, i64)>>(amounts: I) -> Self {
        let mut resources = Self::default();
        for (name, amount) in amounts {
            resources.set(name.as_ref(), amount);
        }
        resources
    }
}

impl fmt::Display for Resources {
    /// "1 GPU, 2 CPUs". The pod slot goes without saying, unless it is all there is.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown: Vec<_> = self.iter().filter(|(name, _)| &***name != PODS || self.0.len() == 1).collect();
        shown.retain(|(name, _)| !name.starts_with(SELECTED_DEVICES));
        shown.sort_by_key(|(name, _)| (!is_accelerator(name), !is_device(name)));
        f.write_str(&shown.iter().map(|(name, amount)| describe_amount(name, *amount)).collect::<Vec<_>>().join(", "))
    }
}

/// Whether this is an extended resource, which comes in whole pieces.
pub fn is_device(name: &str) -> bool {
    name.contains('/')
}

/// Whether this is a GPU, a part of one, or another chip that trains.
pub fn is_accelerator(name: &str) -> bool {
    const KINDS: [&str; 7] = ["gpu", "mig-", "neuron", "gaudi", "tpu", "npu", "Ascend"];
    name.split_once('/').is_some_and(|(domain, kind)| {
        // Sharing plug-ins count a GPU's memory and cores under names such as gpumem and gpu-core.
        let is_a_measure = kind.contains("mem") || (kind.starts_with("gpu") && kind.contains("core"));
        let is_intel = domain == "gpu.intel.com" && ["i915", "xe"].contains(&kind);
        is_intel || (KINDS.iter().any(|known| kind.starts_with(known)) && !is_a_measure && gpu_type_in(name).is_none())
    })
}

pub fn is_network_device(name: &str) -> bool {
    const WORDS: [&str; 10] =
        ["/efa", "rdma", "roce", "sriov", "mlnx", "mellanox", "hostdev", "infiniband", "network", "/pod-eni"];
    is_device(name) && WORDS.iter().any(|word| name.contains(word))
}

/// The GPU type that a Team's resource stands for.
pub fn gpu_type_in(resource: &str) -> Option<&str> {
    resource.strip_prefix(OF_GPU_TYPE)
}

/// In cores, bytes or pieces.
pub fn in_whole_units(name: &str, amount: i128) -> f64 {
    amount as f64 / if name == CPU { 1000.0 } else { 1.0 }
}

/// An amount as people say it: "8 GPUs", "0.5 CPUs", "16Gi of memory".
pub fn describe_amount(name: &str, amount: i64) -> String {
    match name {
        CPU if amount % 1000 == 0 => count(amount / 1000, "CPU"),
        CPU => format!("{} CPUs", amount as f64 / 1000.0),
        PODS => count(amount, "pod slot"),
        _ if let Some(gpu_type) = gpu_type_in(name) => count(amount, &format!("{gpu_type} GPU")),
        _ if let Some(class) = name.strip_suffix(CLASS_QUOTA) => count(amount, &format!("{class} device")),
        _ if name.starts_with(SELECTED_DEVICES) => count(amount, "matching device"),
        _ if name.ends_with("/gpu") => count(amount, "GPU"),
        _ if is_device(name) => format!("{amount} {name}"),
        _ => {
            let units = [("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)];
            let (unit, shift) = units.into_iter().find(|(_, shift)| amount >> shift > 0).unwrap_or((" bytes", 0));
            format!("{}{unit} of {name}", (amount as f64 / (1_u64 << shift) as f64 * 100.0).round() / 100.0)
        }
    }
}

/// Reads a Kubernetes quantity of the named resource, rounding up as the scheduler does.
pub fn parse_quantity(name: &str, text: &str) -> Option<i64> {
    let text = text.trim();
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let power_in = |units: &[&str]| units.iter().position(|unit| *unit == suffix).map(|at| at as i64);
    let (twos, tens) = if let Some(power) = power_in(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (10 * (power + 1), 0)
    } else if let Some(power) = power_in(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (0, 3 * (power - 3))
    } else {
        (0, i64::from(suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?))
    };
    let tens = tens - fraction.len() as i64 + if name == CPU { 3 } else { 0 };
    let scale = 10_u128.saturating_pow(tens.unsigned_abs().min(64) as u32);
    let value = digits.saturating_mul(1 << twos);
    let value = if tens < 0 { value.div_ceil(scale) } else { value.saturating_mul(scale) };
    Some(value.min(LARGEST as u128) as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_exact_and_round_up() {
        for (name, text, amount) in [
            (CPU, "1", 1000),
            (CPU, "250m", 250),
            (CPU, "0.1", 100),
            (CPU, ".5", 500),
            (CPU, "100u", 1),
            (CPU, "1k", 1_000_000),
            (MEMORY, "1.5Gi", 3 << 29),
            (MEMORY, "129e6", 129_000_000),
            (MEMORY, "1E", 1_000_000_000_000_000_000),
            (MEMORY, "1500m", 2),
            (MEMORY, "1e999", LARGEST),
        ] {
            assert_eq!(parse_quantity(name, text), Some(amount), "{text}");
        }
    }

    #[test]
    fn malformed_quantities_are_refused() {
        for text in ["", "Gi", "1GB", "-1", "1.2.3", "1 Gi", "é"] {
            assert_eq!(parse_quantity(MEMORY, text), None, "{text}");
        }
    }

    #[test]
    fn accelerators_are_told_from_network_devices_and_counted_once() {
        let chips = ["amd.com/gpu", "nvidia.com/mig-1g.5gb", "habana.ai/gaudi", "google.com/tpu", NEURON_CORES];
        assert!(chips.into_iter().all(|name| is_accelerator(name) && !is_network_device(name)));
        let cards = ["vpc.amazonaws.com/efa", "rdma/hca_shared_devices_a", "nvidia.com/hostdev", "nvidia.com/mlnxnics"];
        assert!(cards.into_iter().all(|name| !is_accelerator(name) && is_network_device(name)));
        let trainium = [("aws.amazon.com/neuron", 16), (NEURON_CORES, 32), ("vpc.amazonaws.com/efa", 8)];
        assert_eq!(
            [&trainium[..], &trainium[1..]].map(|all| Resources::from_iter(all.to_vec()).accelerators()),
            [16, 32]
        );
    }

    #[test]
    fn amounts_read_as_people_say_them() {
        let trainer = Resources::from_iter([(CPU, 500), (MEMORY, 3 << 29), ("nvidia.com/gpu", 1), (PODS, 1)]);
        assert_eq!(trainer.to_string(), "1 GPU, 0.5 CPUs, 1.5Gi of memory");
        assert_eq!(Resources::from_iter([(PODS, 1)]).to_string(), "1 pod slot");
    }
}
