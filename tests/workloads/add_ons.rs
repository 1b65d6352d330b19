//! What applications expect of a cluster: volumes, addresses, DNS and an ingress.

use testbed::eventually;

use super::*;
use crate::support::{free_port, page_at};

fn writer(script: &str) -> Value {
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let job = with_pod(
        with_pod(job("writer", script), "volumes", volumes),
        "securityContext",
        json!({"runAsUser": 1000}),
    );
    with_container(job, "volumeMounts", json!([{"name": "data", "mountPath": "/data"}]))
}

fn volume_of_claim(agent: &Agent, namespace: &str) -> String {
    agent.kubectl(&format!("get -n {namespace} pvc/data -o jsonpath={{.spec.volumeName}}"))
}

#[test]
fn a_claim_gets_a_volume_that_goes_with_it() {
    let Some(mut agent) = Agent::shared() else { return };
    agent.manifests("claims", &yaml(&[claim("data"), writer("echo kept >/data/file")]));
    agent.deploy();
    let volume = volume_of_claim(&agent, "claims");
    let folder = agent.project.sandbox.cluster_dir("shop").join("node/var-lib/volumes").join(&volume);
    assert_eq!(std::fs::read_to_string(folder.join("file")).unwrap(), "kept\n");

    agent.project.ok(&["undeploy", "claims", "--yes"]);
    eventually("the volume is gone", || !agent.exists(&format!("pv/{volume}")));
    assert!(!folder.exists());
}

#[test]
fn claims_of_the_default_classes_of_kind_and_k3s_get_volumes() {
    let Some(agent) = Agent::shared() else { return };
    let claims = ["standard", "local-path"].map(|class| {
        let mut claim = claim(class);
        claim["spec"]["storageClassName"] = class.into();
        claim
    });
    agent.project.write("claims.yaml", yaml(&claims));
    agent.kubectl("create namespace customary");
    agent.kubectl("apply -n customary -f claims.yaml");
    agent.kubectl("wait -n customary --for=jsonpath={.status.phase}=Bound --timeout=120s pvc --all");
}

#[test]
fn a_claim_with_no_class_still_binds_to_a_hand_made_volume() {
    let Some(agent) = Agent::shared() else { return };
    let place = json!({"path": "/var/lib/hand-made", "type": "DirectoryOrCreate"});
    let spec = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": place});
    agent.manifests(
        "hand-made",
        &yaml(&[claim("data"), object("v1", "PersistentVolume", "by-hand", json!({"spec": spec}))]),
    );
    agent.project.ok(&["deploy", "--yes"]);
    eventually("the claim is bound", || !volume_of_claim(&agent, "hand-made").is_empty());
    assert_eq!(volume_of_claim(&agent, "hand-made"), "by-hand");
    agent.project.ok(&["undeploy", "hand-made", "--yes"]);
}

#[test]
fn a_load_balancer_gets_an_address_that_answers() {
    let Some(mut agent) = Agent::shared() else { return };
    let mut balancer = service("web");
    balancer["spec"]["type"] = "LoadBalancer".into();
    agent.manifests("balanced", &yaml(&[deployment("web", &serve("balanced")), balancer]));
    agent.deploy();
    let address = agent.kubectl("get -n balanced svc/web -o jsonpath={.status.loadBalancer.ingress[0].ip}");
    assert_eq!(
        agent.kubectl(&format!("exec -n balanced deploy/web -- wget -qO- http://{address}")),
        "balanced\n"
    );
}

#[test]
fn the_kube_dns_service_has_reverse_and_pod_records() {
    let Some(mut agent) = Agent::shared() else { return };
    let server = "kube-dns.kube-system.svc.cluster.local";
    let script = format!(
        "nslookup 10.96.0.1 {server} | grep kubernetes.default.svc && nslookup -type=a 10-244-0-9.default.pod.cluster.local {server} | grep 10.244.0.9"
    );
    agent.manifests("names", &yaml(&[job("lookup", &script)]));
    agent.deploy();
}

#[test]
fn the_kube_dns_service_takes_another_address_where_a_project_has_its_usual_one() {
    let Some(agent) = Agent::with_pods() else { return };
    agent.kubectl("delete -n kube-system service/kube-dns");
    agent.kubectl("create service clusterip mine --clusterip=10.96.0.10 --tcp=80");
    agent.project.ok(&["down", "--yes"]);
    agent.project.ok(&["up"]);
    let address = agent.kubectl("get -n kube-system service/kube-dns -o jsonpath={.spec.clusterIP}");
    assert!(address.starts_with("10.96.") && address != "10.96.0.10", "{address}");
}

#[test]
fn a_volume_that_cannot_be_made_is_an_event_of_its_claim() {
    let Some(agent) = Agent::with_pods() else { return };
    let volumes = agent.project.sandbox.cluster_dir("shop").join("node/var-lib/volumes");
    std::fs::write(&volumes, "in the way").unwrap();
    agent.project.write("claim.yaml", yaml(&[claim("data")]));
    agent.kubectl("apply -f claim.yaml");
    eventually("the claim says why", || agent.kubectl("events --for=pvc/data").contains("Not a directory"));
    std::fs::remove_file(volumes).unwrap();
    eventually("it is tried again", || !volume_of_claim(&agent, "default").is_empty());
}

#[test]
fn the_api_server_has_what_an_aggregated_api_needs() {
    let agent = Agent::shared_without_pods();
    let published = agent.kubectl("get -n kube-system configmap/extension-apiserver-authentication -o yaml");
    assert_has(&published, &["requestheader-client-ca-file", "front-proxy-client"]);
}

pub fn ingress(host: &str, class: Option<&str>) -> Value {
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let rule =
        json!({"host": host, "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}});
    object(
        "networking.k8s.io/v1",
        "Ingress",
        host,
        json!({"spec": {"ingressClassName": class, "rules": [rule]}}),
    )
}

/// Deploys a page and these objects, with the ingress turned on, and gives its port.
fn deploy_behind_ingress(agent: &mut Agent, namespace: &str, objects: &[Value]) -> u16 {
    let port = free_port();
    agent
        .project
        .write("app.yaml", yaml(&[&[deployment("web", &serve("routed")), service("web")], objects].concat()));
    agent.configure(&format!(
        "cluster: {{ingress: {port}}}\ndeployers: {{app: {{manifests: [app.yaml], namespace: {namespace}}}}}"
    ));
    agent.deploy();
    port
}

#[test]
fn ingresses_of_the_default_class_and_of_nginx_are_served_while_the_file_asks() {
    let Some(mut agent) = Agent::shared() else { return };
    let port = deploy_behind_ingress(
        &mut agent,
        "ingresses",
        &[ingress("plain.test", None), ingress("nginx.test", Some("nginx"))],
    );
    for host in ["plain.test", "nginx.test"] {
        eventually(host, || page_at(port, host) == "routed\n");
    }
    agent.configure("");
    agent.ok("up", json!({}));
    assert!(std::net::TcpStream::connect(("127.0.0.1", port)).is_err());
    assert_eq!(agent.project.sandbox.cluster_process("traefik"), None);
}

#[test]
fn a_pod_that_is_slow_to_stop_does_not_answer_for_its_successor() {
    let Some(mut agent) = Agent::shared() else { return };
    let port = free_port();
    agent.configure(&format!(
        "cluster: {{ingress: {port}}}\ndeployers: {{app: {{manifests: [app.yaml], namespace: leavers}}}}"
    ));
    for page in ["old", "new"] {
        let web = with_pod(deployment("web", &serve(page)), "terminationGracePeriodSeconds", json!(12));
        let routes = [ingress("plain.test", None), ingress("nginx.test", Some("nginx"))];
        agent.project.write("app.yaml", yaml(&[[web, service("web")], routes].concat()));
        agent.deploy();
    }
    for host in ["nginx.test", "nginx.test", "plain.test", "plain.test"] {
        assert_eq!(agent.ok("request", json!({"target": host}))["body"], "new\n", "{host}");
    }
}
