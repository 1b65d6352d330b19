//! The official clients, which check each result against its tool's output schema.

use testbed::real_clients::{Answer, Endpoint, RealClient};

use crate::stand_in::WRITER;
use crate::support::Site;
use crate::tour;

fn take_the_tour(site: &Site, client: RealClient, endpoint: Endpoint<'_>) {
    let Some(mut session) = client.connect(endpoint) else {
        return;
    };
    tour::run(|tool, arguments| {
        let outcome = session.call(tool, arguments, Answer::Accept);
        assert!(!outcome.is_error, "{client:?} {tool}: {}", outcome.text);
        assert_eq!(outcome.questions.len(), usize::from(tool.starts_with("delete_")), "{tool}");
        outcome.structured["data"].clone()
    });
    let state = site.xyops.state();
    assert!(state.world.events.is_empty() && state.world.tickets.is_empty());
    assert!(state.requests.iter().all(|request| request.key() == WRITER));
}

#[test]
fn real_clients_use_every_tool_on_stdio() {
    for client in [RealClient::Python2, RealClient::TypeScript1] {
        let site = Site::new();
        take_the_tour(&site, client, Endpoint::Stdio(&site.command(WRITER, &["mcp", "stdio"])));
    }
}

#[test]
fn real_clients_use_every_tool_over_http() {
    for client in [RealClient::TypeScript2, RealClient::Python1] {
        let site = Site::new();
        let server = site.http_server();
        let endpoint = Endpoint::Http { url: server.url(), bearer: WRITER, ca_file: None };
        take_the_tour(&site, client, endpoint);
    }
}
