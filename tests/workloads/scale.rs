//! The largest deployer. Its processor time is measured in `bench/`.

use std::time::Duration;

use super::*;

#[test]
fn ten_thousand_objects_take_under_150_mib() {
    let agent = Agent::without_pods();
    agent.manifests(
        "many",
        &yaml(&Vec::from_iter((0..10_000).map(|index| config_map(&format!("c{index}"), "1")))),
    );
    // The second deploy also holds what the cluster has.
    for command in ["deploy", "deploy", "verify"] {
        let mut child = agent.project.command(&[command]).spawn().unwrap();
        let mut peak_kib = 0;
        while child.try_wait().unwrap().is_none() {
            let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
            let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
            peak_kib = peak.map_or(peak_kib, |peak| peak.parse().unwrap());
            std::thread::sleep(Duration::from_millis(10));
        }
        assert!(child.wait().unwrap().success());
        println!("{command}: {peak_kib} KiB");
        assert!((1..150 * 1024).contains(&peak_kib), "{command} took {peak_kib} KiB");
    }
}
