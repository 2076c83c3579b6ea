//! Completes the bare `tune run` that the SDK's built-in trainer submits.

use serde_json::{Value, json};

/// The runtime's own command has these paths, which lead to what its initializers fetch.
const PATHS: [&str; 4] = ["output_dir=", "tokenizer.path=", "tokenizer.merges_file=", "checkpointer.checkpoint_dir="];

/// `runtime` is a name such as torchtune-llama3.2-1b. `nodes` and `processes` are the most that the job can have.
pub fn command(
    runtime: &str,
    own_command: &Value,
    args: &[String],
    nodes: u32,
    processes: u64,
) -> Result<Vec<Value>, String> {
    let ["torchtune", family, size] = runtime.split('-').collect::<Vec<_>>()[..] else {
        return Err("spec.trainer.command: a bare `tune run` needs a runtime named as torchtune-llama3.2-1b is".into());
    };
    let has = |key: &str| args.iter().any(|argument| argument.starts_with(key));
    let method = match has("model.lora_attn_modules") {
        _ if has("model.quantize_base") && !has("model.use_dora") => "qlora",
        true => "lora",
        false => "full",
    };
    let (devices, variant) = match (nodes, processes) {
        (1, 1) => ("single_device", "_single_device"),
        // Only the largest model has a config for several nodes. The others' own do for any number.
        (2.., _) if size == "70b" && method == "full" => ("distributed", "_multinode"),
        _ => ("distributed", ""),
    };
    let recipe = format!("{}_finetune_{devices}", method.trim_start_matches('q'));
    let config = format!("{}/{}_{method}{variant}", family.replace('.', "_"), size.to_uppercase());
    let endpoint = (devices == "distributed").then_some("--rdzv_endpoint=$(MASTER_ADDR):$(MASTER_PORT)");
    let words = ["tune", "run"].into_iter().chain(endpoint).chain([&*recipe, "--config", &config]);
    let own = own_command.as_array().into_iter().flatten().filter_map(Value::as_str);
    let paths = own.filter(|word| PATHS.iter().any(|key| word.starts_with(key)));
    Ok(words.chain(paths).map(|word| json!(word)).collect())
}
