//! Jobs on clusters with several types of GPU.

use Phase::{Failed, Running};

use super::*;

const OUT_OF_MEMORY: &str = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB";

/// The smallest GPUs are the fastest, so a job starts on n1.
fn on_three_types(spec: &Value) -> Sim {
    Sim::start_with(spec, |sim| {
        let node = |(name, product): (&str, &str)| {
            Arc::new(Node { name: name.into(), gpu: Some(GpuType::named(product)), ..Node::clone(&sim.nodes[0]) })
        };
        sim.nodes = [("n1", "A100-40GB"), ("n2", "V100-32GB"), ("n3", "A40-48GB")].map(node).into();
        sim.settings.restart_limit = 0;
    })
}

impl Sim {
    fn crash_with(&mut self, log: &str) {
        self.logs.insert(self.trainer(0), Some(log.into()));
        self.exit(0, 1);
        self.run(40);
    }
}

#[test]
fn running_out_of_gpu_memory_is_free_for_as_long_as_there_is_a_larger_type() {
    for runtime in ["Torch", "Gang"] {
        let mut sim = on_three_types(&spec(runtime, 2, 2));
        assert_eq!(sim.status().placed_on.describe(), "A100-40GB GPUs");
        sim.crash_with(OUT_OF_MEMORY);
        assert_eq!((sim.state(), sim.status().placed_on.describe()), ((Running, 2, 0), "A40-48GB GPUs".into()));
        assert_eq!(sim.status().too_small_gpus.gpu_types, ["A100-40GB"]);
        sim.crash_with(OUT_OF_MEMORY);
        assert_eq!(sim.status().phase, Failed);
    }
}

#[test]
fn any_other_crash_counts() {
    let mut sim = on_three_types(&spec("Torch", 2, 2));
    sim.crash_with("MemoryError");
    assert_eq!(sim.status().phase, Failed);
}

#[test]
fn an_edit_lets_a_job_try_the_smaller_gpus_again() {
    let mut sim = on_three_types(&spec("Torch", 1, 2));
    sim.crash_with(OUT_OF_MEMORY);
    let mut smaller_batch = spec("Torch", 1, 2);
    smaller_batch["trainers"]["template"]["spec"]["containers"][0]["args"] = json!(["--batch=1"]);
    sim.edit(&smaller_batch);
    sim.run(40);
    assert_eq!((sim.state(), sim.status().placed_on.describe()), ((Running, 2, 0), "A100-40GB GPUs".into()));
}
