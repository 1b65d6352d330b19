use serde::Deserialize;
use serde_json::json;

use super::{all, contains, search};
use crate::api::{Api, Call};
use crate::cli::{CreationOrder, Search, ServerFilter, SnapshotTarget};
use crate::error::Result;
use crate::input::given;
use crate::report::{Alert, Page, Server, Snapshot, TakenSnapshot};

pub async fn alerts(api: &Api, terms: Search, sort_by: CreationOrder) -> Result<Page<Alert>> {
    search(api, Call::SearchAlerts, terms, json!({"sort_by": sort_by})).await
}

pub async fn snapshots(
    api: &Api,
    terms: Search,
    sort_by: CreationOrder,
    verbose: bool,
) -> Result<Page<Snapshot>> {
    let request = json!({"sort_by": sort_by, "verbose": verbose});
    search(api, Call::SearchSnapshots, terms, request).await
}

pub async fn take_snapshot(api: &Api, target: SnapshotTarget) -> Result<TakenSnapshot> {
    #[derive(Deserialize)]
    struct Reply {
        id: String,
    }

    let (server, group) = (target.server.map(|id| id.0), target.group.map(|id| id.0));
    let (call, kind) = match server {
        Some(_) => (Call::CreateSnapshot, "server"),
        None => (Call::CreateGroupSnapshot, "group"),
    };
    let request = given(&json!({"server": server, "group": group}));
    let Reply { id } = api.call(call, &request.into()).await?;
    Ok(TakenSnapshot { id, kind, server, group })
}

pub async fn servers(api: &Api, filter: ServerFilter) -> Result<Page<Server>> {
    let mut servers: Vec<Server> = all(api, Call::GetActiveServers).await?;
    servers.retain(|server| {
        contains(&server.hostname, filter.hostname.as_deref())
            && filter.group.as_ref().is_none_or(|group| server.groups.contains(&group.0))
            && filter.enabled.is_none_or(|enabled| server.enabled == enabled)
    });
    Ok(Page::cut(servers, api.cap(filter.page), |server| &server.id))
}
