use testbed::HttpServer;
use testbed::real_clients::conformance_suite;

use super::{shop, stream};

/// The others need the suite's own fixture tools, or resources, prompts, logging or completion.
const SCENARIOS: [&str; 5] =
    ["server-initialize", "ping", "tools-list", "server-sse-multiple-streams", "dns-rebinding-protection"];

#[test]
fn the_scenarios_that_apply_pass() {
    let shop = shop();
    // The suite cannot send a token, and sends the server's own origin as its Origin.
    let mut command = stream(&shop, &["--port", "0", "--no-auth"]);
    command.env("XIANYUN_MCP_ALLOWED_ORIGINS", r#"["http://127.0.0.1:*"]"#);
    let server = HttpServer::start(command);
    for scenario in SCENARIOS {
        let Some(mut suite) = conformance_suite() else {
            return;
        };
        suite.args(["server", "--url", server.url(), "--scenario", scenario]);
        let output = suite.current_dir(shop.root()).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        let clean = report.contains(" 0 failed, 0 warnings") && !report.contains("Passed: 0/");
        assert!(
            output.status.success() && clean,
            "{scenario}: {report}{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
}
