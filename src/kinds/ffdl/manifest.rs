//! FfDL's `manifest.yml` as it is written. Every value is read as text, so that a version of 1.10 does not become 1.1.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::model::parse_quantity;

pub const KEYS: [&str; 12] = [
    "name",
    "description",
    "version",
    "cpus",
    "gpus",
    "gpu_type",
    "learners",
    "memory",
    "storage",
    "framework",
    "data_stores",
    "evaluation_metrics",
];

#[derive(Deserialize)]
pub struct Manifest {
    pub name: Option<String>,
    pub description: Option<String>,
    pub version: Option<String>,
    pub cpus: Option<String>,
    pub gpus: Option<String>,
    pub gpu_type: Option<String>,
    pub learners: Option<String>,
    pub memory: Option<String>,
    pub storage: Option<String>,
    pub framework: Option<Framework>,
    pub data_stores: Option<Vec<DataStore>>,
    pub evaluation_metrics: Option<Metrics>,
}

#[derive(Deserialize)]
pub struct Framework {
    pub name: Option<String>,
    pub version: Option<String>,
    pub command: Option<String>,
    pub image_tag: Option<String>,
}

#[derive(Deserialize)]
pub struct DataStore {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub training_data: Option<Container>,
    pub training_results: Option<Container>,
    pub connection: Option<BTreeMap<String, Option<String>>>,
}

#[derive(Deserialize)]
pub struct Container {
    pub container: Option<String>,
}

#[derive(Deserialize)]
pub struct Metrics {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub groups: Option<BTreeMap<String, Group>>,
}

#[derive(Deserialize)]
pub struct Group {
    pub regex: Option<String>,
    pub scalars: Option<BTreeMap<String, Capture>>,
    pub etimes: Option<BTreeMap<String, Capture>>,
}

#[derive(Deserialize)]
pub struct Capture {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub value: Option<String>,
}

pub fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

pub fn required<'a>(field: &str, text: &'a Option<String>) -> Result<&'a str, String> {
    given(text).ok_or(format!("{field}: missing"))
}

pub fn number(field: &str, text: &Option<String>) -> Result<Option<f64>, String> {
    let parse = |text: &str| {
        text.parse()
            .ok()
            .filter(|number: &f64| number.abs() < 1e6)
            .ok_or(format!("{field}: {text:?} is not a number below a million"))
    };
    given(text).map(parse).transpose()
}

/// In exact bytes, with a part of one rounded up. `1Gb` is a gigabyte.
pub fn bytes(field: &str, text: &Option<String>) -> Result<Option<i64>, String> {
    let parse = |text: &str| {
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let unit = match unit.trim().to_lowercase().as_str() {
            "" if number.chars().all(|c| c == '0') => "",
            "mb" => "M",
            "gb" => "G",
            "tb" => "T",
            "mib" | "mi" => "Mi",
            "gib" | "gi" => "Gi",
            "tib" | "ti" => "Ti",
            _ => return None,
        };
        parse_quantity("", &format!("{number}{unit}")).filter(|bytes| *bytes < 1 << 60)
    };
    let refuse = |text| format!("{field}: {text:?} is not a size; write a number and MB, MiB, GB, GiB, TB or TiB");
    given(text).map(|text| parse(text).ok_or_else(|| refuse(text))).transpose()
}
