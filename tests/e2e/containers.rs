//! The Helm chart and the Compose file, as far as their own tools go without a cluster or an engine.

use crate::support::*;

fn deploy_tool(program: &str, arguments: &str) -> std::process::Command {
    let mut command =
        tool(&installed(&format!("engines/deploy/bin/{program}")), &arguments.split(' ').collect::<Vec<_>>());
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy"));
    command
}

#[test]
#[ignore = "make test-cluster"]
fn the_chart_renders_an_edge_that_starts_and_the_compose_file_is_valid() {
    let values = "--set image=carom,baseUrl=https://s.example,edge.autoscaling.enabled=true,edge.env.CAROM_IO=epoll";
    run_tool(&mut deploy_tool("helm", &format!("lint --strict helm/carom {values}")));
    Output::of(&mut deploy_tool("helm", &format!("template a helm/carom {values},control.replicas=2")))
        .expect(1)
        .says("CAROM_STORE");
    let (rendered, control) =
        (run_tool(&mut deploy_tool("helm", &format!("template a helm/carom {values}"))), Carom::control(""));
    let flags: Vec<_> = rendered
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- "))
        .filter(|item| item.starts_with("--"))
        .collect();
    let flags = flags
        .join(" ")
        .replace("a-control:8081", &control.api_address().to_string())
        .replace("0.0.0.0:8082", "127.0.0.1:0");
    assert!(flags.contains("--ephemeral") && rendered.contains("HorizontalPodAutoscaler"));
    Carom::new(&format!("edge {flags} --listen 127.0.0.1:0 --edge-token {TOKEN}")).started().await_ready();

    let mut compose = deploy_tool("docker-compose", "--file compose/compose.yaml config --format json");
    assert!(Output::of(&mut compose).stderr.contains("long random text"));
    let file: Value =
        serde_json::from_str(&run_tool(compose.env("CAROM_ADMIN_KEY", KEY).env("CAROM_EDGE_TOKEN", TOKEN))).unwrap();
    for service in ["control", "edge"] {
        let settings = file["services"][service]["environment"].as_object().unwrap().iter();
        let here = |value: &Value| value.as_str().unwrap().replace("control:8081", &control.api_address().to_string());
        Output::of(command(BINARY).arg("check").envs(settings.map(|(name, value)| (name, here(value))))).expect(0);
    }
}
