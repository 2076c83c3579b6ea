//! GPU types: which one a node has, and which ones a job accepts. Other accelerators count as GPUs here.

use std::{collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{MEMORY, describe_amount, parse_quantity};

/// The most exact first.
const TYPE_LABELS: [&str; 8] = [
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "cloud.google.com/gke-tpu-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "karpenter.k8s.aws/instance-accelerator-name",
    "eks.amazonaws.com/instance-gpu-name",
    "karpenter.azure.com/sku-gpu-name",
];
const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
/// Each with the unit that its number lacks.
const MEMORY_LABELS: [(&str, &str); 4] = [
    ("nvidia.com/gpu.memory", "Mi"),
    ("karpenter.k8s.aws/instance-gpu-memory", "Mi"),
    ("eks.amazonaws.com/instance-gpu-memory", "Mi"),
    ("amd.com/gpu.vram", "i"),
];
/// A card reports up to this many percent less memory than it is sold with.
const MEMORY_SLACK: i128 = 7;
const VENDOR_WORDS: [&str; 4] = ["nvidia", "tesla", "amd", "instinct"];
/// These make a type a part of a GPU.
const FRACTION_WORDS: [&str; 2] = ["mig", "shared"];
/// Rough training speeds beside a T4's. They only decide where a job is tried first.
const USUAL_SPEEDS: [(&[&str], f64); 7] = [
    (&["k80", "p4", "m60"], 0.4),
    (&["mig", "shared", "t4", "p100"], 1.0),
    (&["v100", "v100s", "l4", "a10", "a10g"], 1.8),
    (&["a30", "a40", "l40", "l40s", "h20", "mi210"], 2.8),
    (&["a100", "a800", "mi250", "mi250x"], 4.0),
    (&["h100", "h200", "h800", "gh200", "mi300x", "mi325x"], 8.0),
    (&["b200", "b300", "gb200", "gb300", "mi355x"], 14.0),
];
const UNKNOWN_SPEED: f64 = 2.0;
const NVLINK_WORDS: [&str; 11] =
    ["v100", "a100", "a800", "h20", "h100", "h200", "h800", "b200", "b300", "gb200", "gb300"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GpuType {
    pub name: Arc<str>,
    /// Of one GPU, in bytes.
    pub memory: Option<i64>,
    /// The node label that names it, if one does.
    pub label: Option<&'static str>,
    /// Its row among the usual speeds. Plans ask for that too often to read the name each time.
    pub generation: Option<usize>,
}

impl GpuType {
    /// Without its maker's name, which each source writes in its own way.
    pub fn named(product: &str) -> Self {
        let parts = product.split([' ', '-', '_']).filter(|part| !part.is_empty());
        let name = parts.skip_while(|part| is_among(part, &VENDOR_WORDS)).collect::<Vec<_>>().join("-");
        let gigabytes = words(&name).filter_map(gigabytes_in).last();
        let memory = gigabytes.map(|gigabytes| i64::from(gigabytes) << 30);
        let generation = USUAL_SPEEDS.iter().position(|(names, _)| words(&name).any(|word| is_among(word, names)));
        Self { name: if name.is_empty() { product } else { &name }.into(), memory, label: None, generation }
    }

    /// A node that has accelerators and no label for them goes by its instance type.
    pub fn of_node(labels: &BTreeMap<String, String>, has_accelerators: bool) -> Option<Self> {
        let mut sources = TYPE_LABELS.into_iter().chain(has_accelerators.then_some(INSTANCE_TYPE));
        let (label, value) = sources.find_map(|key| Some((key, labels.get(key).filter(|value| !value.is_empty())?)))?;
        // EC2's g5.xlarge and g5.48xlarge have the same GPU.
        let named = Self::named(value.split_once('.').filter(|_| label == INSTANCE_TYPE).map_or(value, |both| both.0));
        let memory = |(key, unit): (&str, &str)| parse_quantity(MEMORY, &format!("{}{unit}", labels.get(key)?));
        Some(Self { memory: MEMORY_LABELS.into_iter().find_map(memory).or(named.memory), label: Some(label), ..named })
    }

    pub fn is_only_an_instance_type(&self) -> bool {
        self.label == Some(INSTANCE_TYPE)
    }

    /// Whether `self` comes from a less exact label than `other`.
    pub fn is_vaguer_than(&self, other: &Self) -> bool {
        let rank = |gpu: &Self| TYPE_LABELS.iter().position(|key| Some(*key) == gpu.label).unwrap_or(usize::MAX);
        rank(self) > rank(other)
    }

    /// Whether its name has each word of `wanted`. So `A100` is any whole A100, and `A100-80GB` only some.
    pub fn is(&self, wanted: &str) -> bool {
        let has = |name: &str, word: &str| words(name).any(|own| own.eq_ignore_ascii_case(word));
        words(wanted).all(|word| is_among(word, &VENDOR_WORDS) || has(&self.name, word))
            && FRACTION_WORDS.iter().all(|word| has(wanted, word) || !has(&self.name, word))
    }

    pub fn usual_speed(&self) -> f64 {
        self.generation.map_or(UNKNOWN_SPEED, |row| USUAL_SPEEDS[row].1)
    }

    /// In memory. Where that is not known, the faster type is taken to have more.
    pub fn seems_larger_than(&self, other: &Self) -> bool {
        match self.memory.zip(other.memory) {
            Some((own, others)) => is_clearly_more(own, others),
            None => self.name != other.name && self.usual_speed() > other.usual_speed(),
        }
    }

    pub fn has_nvlink(&self) -> bool {
        let has_any = |list: &[&str]| words(&self.name).any(|word| is_among(word, list));
        has_any(&NVLINK_WORDS) && !has_any(&FRACTION_WORDS) && !has_any(&["pcie"])
    }
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

fn gigabytes_in(word: &str) -> Option<u16> {
    word.to_lowercase().strip_suffix("gb")?.parse().ok()
}

fn is_among(word: &str, list: &[&str]) -> bool {
    list.iter().any(|listed| listed.eq_ignore_ascii_case(word))
}

/// Whether `bytes` is more than a card with `than` could be sold as.
fn is_clearly_more(bytes: i64, than: i64) -> bool {
    i128::from(bytes) * (100 - MEMORY_SLACK) > i128::from(than) * 100
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct AcceptedGpus {
    /// Any type will do if this is empty.
    pub types: Vec<String>,
    pub least_memory: Option<i64>,
    pub too_small: TooSmallGpus,
}

impl AcceptedGpus {
    pub fn is_any(&self) -> bool {
        self.types.is_empty() && self.least_memory.is_none() && self.too_small.is_empty()
    }

    pub fn accepts(&self, gpu: Option<&GpuType>) -> bool {
        let has_memory = |least: i64| gpu.and_then(|gpu| gpu.memory).is_some_and(|has| !is_clearly_more(least, has));
        (self.types.is_empty() || gpu.is_some_and(|gpu| self.types.iter().any(|wanted| gpu.is(wanted))))
            && self.least_memory.is_none_or(has_memory)
            && !gpu.is_some_and(|gpu| self.too_small.includes(gpu))
    }

    /// Whether it turns the type down only for what is not known of its memory.
    pub fn cannot_tell(&self, gpu: &GpuType) -> bool {
        let without_memory =
            |wanted: &String| words(wanted).filter(|word| gigabytes_in(word).is_none()).collect::<Vec<_>>().join("-");
        let types = self.types.iter().map(without_memory).collect();
        let lenient = Self { types, least_memory: None, too_small: self.too_small.clone() };
        gpu.memory.is_none() && !self.accepts(Some(gpu)) && lenient.accepts(Some(gpu))
    }

    /// "H100 or A100, at least 40Gi of memory".
    pub fn describe(&self) -> String {
        let parts = [
            (!self.types.is_empty()).then(|| self.types.join(" or ")),
            self.least_memory.map(|bytes| format!("at least {}", describe_amount(MEMORY, bytes))),
            (!self.too_small.is_empty()).then(|| format!("larger than {}", self.too_small.gpu_types.join(" and "))),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

/// The GPUs on which the job has run out of memory. It keeps off them until its spec is edited.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TooSmallGpus {
    /// Their types.
    pub gpu_types: Vec<String>,
    /// The memory of the largest, if it is known. The job also keeps off other types that have no more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<i64>,
}

impl TooSmallGpus {
    pub fn is_empty(&self) -> bool {
        self.gpu_types.is_empty()
    }

    pub fn includes(&self, gpu: &GpuType) -> bool {
        self.gpu_types.iter().any(|name| **name == *gpu.name)
            || self
                .gpu_types
                .iter()
                .any(|name| !gpu.seems_larger_than(&GpuType { memory: self.bytes, ..GpuType::named(name) }))
    }

    pub fn add(&mut self, gpu: &GpuType) {
        if !self.gpu_types.iter().any(|name| **name == *gpu.name) {
            self.gpu_types.push(gpu.name.to_string());
        }
        self.bytes = self.bytes.max(gpu.memory);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(labels: &[(&str, &str)], has_accelerators: bool) -> Option<GpuType> {
        GpuType::of_node(
            &labels.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect(),
            has_accelerators,
        )
    }

    #[test]
    fn a_type_is_read_from_the_most_exact_label() {
        let instance = (INSTANCE_TYPE, "g5.48xlarge");
        for (labels, name, mebibytes) in [
            (&[("nvidia.com/gpu.product", "Tesla-T4"), ("nvidia.com/gpu.memory", "15360")][..], "T4", Some(15360)),
            (&[instance, ("cloud.google.com/gke-accelerator", "nvidia-h100-80gb")], "h100-80gb", Some(81920)),
            (&[("nvidia.com/gpu.product", "A100-SXM4-40GB-MIG-1g.5gb")], "A100-SXM4-40GB-MIG-1g.5gb", Some(5120)),
            (&[("amd.com/gpu.product-name", "Instinct_MI210"), ("amd.com/gpu.vram", "64G")], "MI210", Some(65536)),
            (&[instance], "g5", None),
        ] {
            let gpu = of(labels, true).unwrap();
            assert_eq!((&*gpu.name, gpu.memory.map(|bytes| bytes >> 20)), (name, mebibytes));
        }
        assert_eq!(of(&[instance], false), None);
    }

    #[test]
    fn a_wanted_type_matches_whole_words_and_no_fraction_of_a_gpu() {
        for (product, wanted, matches) in [
            ("NVIDIA H100 80GB HBM3", "h100", true),
            ("NVIDIA-A100-SXM4-80GB", "nvidia-a100-80gb", true),
            ("NVIDIA-A100-SXM4-40GB", "A100-80GB", false),
            ("NVIDIA-A100-SXM4-40GB", "A10", false),
            ("A100-SXM4-40GB-MIG-1g.5gb", "A100", false),
            ("A100-SXM4-40GB-MIG-1g.5gb", "mig-1g.5gb", true),
        ] {
            assert_eq!(GpuType::named(product).is(wanted), matches, "{product} {wanted}");
        }
    }

    #[test]
    fn memory_is_compared_as_cards_are_sold() {
        let card = |mebibytes: i64| GpuType { memory: Some(mebibytes << 20), ..GpuType::named("x") };
        let at_least = |gibibytes: i64| AcceptedGpus { least_memory: Some(gibibytes << 30), ..Default::default() };
        assert!(at_least(80).accepts(Some(&card(81559))) && at_least(16).accepts(Some(&card(15360))));
        assert!(!at_least(48).accepts(Some(&card(40960))) && !at_least(1).accepts(Some(&GpuType::named("x"))));
        let mut too_small = TooSmallGpus::default();
        too_small.add(&GpuType { memory: card(15360).memory, ..GpuType::named("T4") });
        assert!(too_small.includes(&card(16384)) && !too_small.includes(&card(23028)));
        let after_l4 = TooSmallGpus { gpu_types: vec!["l4".into()], bytes: None };
        assert_eq!(["t4", "a100"].map(|name| after_l4.includes(&GpuType::named(name))), [true, false]);
    }
}
