//! The container starts, and its own spec stops it.

use super::Case;
use super::errno::{EACCES, EADDRINUSE, EROFS};
use crate::k8s::pod::{self, PodContainer, Role};
use crate::k8s::typed::OptionalList;
use crate::verdict::judge::Cause;

pub(super) fn memory(case: Case<'_>) -> Option<Cause> {
    let container = case.container()?;
    let limit = container.spec.resources.as_ref()?.limits.as_ref()?.get("memory")?;
    let hint = format!(
        "container {} needs more than its memory limit of {}; raise it, or use less",
        container.name(),
        limit.0
    );
    Some(Cause::in_pod(case.workload, &format!("{}/resources/limits/memory", container.pointer()), hint))
}

pub(super) fn port_clash(case: Case<'_>) -> Option<Cause> {
    let (pod, loser) = (case.pod()?, case.container()?);
    let line = EADDRINUSE.last_in(case.logs)?;
    let numbers = |text: &str| -> Vec<u16> {
        text.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok()).collect()
    };
    let ports = |container: PodContainer<'_>| -> Vec<u16> {
        let declared =
            container.spec.ports.list().iter().filter_map(|port| port.container_port.try_into().ok());
        declared.chain(container.words().flat_map(numbers).filter(|number| *number >= 80)).collect()
    };
    let open = case.snapshot().observed.of(pod).sockets.as_ref();
    let is_open =
        |port: &u16| open.is_none_or(|open| open.tcp.contains(port) || open.loopback.contains(port));
    let others: Vec<_> =
        pod::containers(pod).filter(|each| each.role != Role::Init && each.name() != loser.name()).collect();
    let suspects = || numbers(line).into_iter().chain(ports(loser)).filter(is_open);
    let shared = suspects()
        .find_map(|port| Some((*others.iter().find(|other| ports(**other).contains(&port))?, port)));
    let (winner, port) = match shared {
        Some((winner, port)) => (winner, format!("port {port}")),
        None => {
            let port = open.and_then(|open| {
                suspects().next().or(open.tcp.first().copied().filter(|_| open.tcp.len() == 1))
            });
            (*others.first()?, port.map_or_else(|| "the same port".to_owned(), |port| format!("port {port}")))
        }
    };
    // Whichever started first has the port, but it is the one added beside the application that should move.
    let first = pod::spec(pod).containers.first()?;
    let moved = if loser.name() == first.name { winner } else { loser };
    let hint = format!(
        "containers {} and {} share the pod's network, and both listen on {port}; give {} another port",
        loser.name(),
        winner.name(),
        moved.name()
    );
    Some(Cause::in_pod(case.workload, &moved.pointer(), hint))
}

pub(super) fn unwritable_mount(case: Case<'_>) -> Option<Cause> {
    let pod = case.pod()?;
    let container = case.container().or_else(|| pod::containers(pod).find(|each| each.role == Role::Main))?;
    let read_only = EROFS.last_in(case.logs);
    let (line, is_read_only) = (read_only.or(EACCES.last_in(case.logs))?, read_only.is_some());
    let mounts = container.spec.volume_mounts.list().iter().enumerate();
    let holds = |path: &str| {
        let mut words = line.split(|c: char| c.is_whitespace() || "'\"`:,()‘’".contains(c));
        words.any(|word| std::path::Path::new(word).starts_with(path))
    };
    let security = container.spec.security_context.clone().unwrap_or_default();
    let Some((index, mount)) =
        mounts.filter(|(_, it)| holds(&it.mount_path)).max_by_key(|(_, it)| it.mount_path.len())
    else {
        let hint = "it writes outside its volumes, and readOnlyRootFilesystem is true; mount an emptyDir where it writes";
        let field = format!("{}/securityContext/readOnlyRootFilesystem", container.pointer());
        let applies = is_read_only && security.read_only_root_filesystem == Some(true);
        return applies.then(|| Cause::in_pod(case.workload, &field, hint));
    };
    let (path, spec) = (&mount.mount_path, pod::spec(pod));
    let volume = spec.volumes.list().iter().find(|volume| volume.name == mount.name)?;
    let hint = if mount.read_only == Some(true) {
        format!("it writes to {path}, and the volume {} is mounted there with readOnly: true", mount.name)
    } else if is_read_only {
        format!(
            "it writes to {path}, and the volume {} there is read-only; use an emptyDir or a writable claim",
            volume.name
        )
    } else {
        let of_pod = spec.security_context.clone().unwrap_or_default();
        let user = security
            .run_as_user
            .or(of_pod.run_as_user)
            .map_or_else(|| "the image's user".to_owned(), |id| format!("user {id}"));
        let group = of_pod.fs_group.map_or_else(|| "not set".to_owned(), |id| id.to_string());
        format!(
            "{user} may not use {path} of the volume {}; check runAsUser, the volume's mode, and fsGroup, which is {group}",
            volume.name
        )
    };
    let field = format!("{}/volumeMounts/{index}", container.pointer());
    Some(Cause::in_pod(case.workload, &field, hint))
}

/// A Job's pod ends only when all its containers have.
pub(super) fn lingering_sidecar(case: Case<'_>) -> Option<Cause> {
    let pod = case.pod()?;
    let main =
        || pod::containers(pod).filter(|each| each.role == Role::Main && pod::is_meant_to_end(pod, *each));
    let done = main().find(|each| each.terminated().is_some_and(|exit| exit.exit_code == 0))?;
    let running = main().find(|each| each.running_since().is_some())?;
    let hint = format!(
        "container {} has ended, and {} still runs; if that is a sidecar, move it to initContainers with restartPolicy: Always",
        done.name(),
        running.name()
    );
    Some(Cause::in_pod(case.workload, &format!("{}/name", running.pointer()), hint))
}
