//! `get`, `events` and `diff` on thousands of objects.

use std::collections::BTreeSet;

use super::*;

const COUNT: usize = 5000;
const LIMIT: usize = 64 * 1024;

#[test]
fn reads_stay_small_and_say_how_to_get_the_rest() {
    let mut agent = Agent::without_pods();
    // Events serve as the 5,000 objects of both `get` and `events`.
    let event = |index: usize| {
        let fields = json!({
            "involvedObject": {"kind": "Pod", "namespace": "many", "name": format!("pod{}-x", index % 10)},
            "type": if index.is_multiple_of(100) { "Warning" } else { "Normal" },
            "reason": "Test",
            "message": format!("{index} {}", "long ".repeat(if index < COUNT - 500 { 0 } else { 120 })),
            "lastTimestamp": jiff::Timestamp::from_second(1_700_000_000 + index as i64).unwrap().to_string(),
        });
        object("v1", "Event", &format!("event-{index}"), fields)
    };
    let mut objects: Vec<Value> = (0..COUNT).map(event).collect();
    objects.push(object(
        "v1",
        "ConfigMap",
        "big",
        json!({"data": {"a": "x\n".repeat(200_000), "b": "small"}}),
    ));
    agent.manifests("many", &yaml(&objects));
    let changes = agent.ok("diff", json!({}));
    assert!(changes.to_string().len() < LIMIT);
    let shown = changes["changes"].as_array().unwrap().len();
    assert_eq!(changes["more"], format!("there are more changes; repeat with skip {shown}"));
    assert_eq!(
        agent.ok("diff", json!({"skip": shown}))["changes"][0]["object"],
        format!("Event many/event-{shown}")
    );
    agent.deploy();
    agent.project.write("many.yaml", yaml(&[&objects[..150], &[event(COUNT)]].concat()));
    let last = agent.ok("diff", json!({"skip": COUNT + 1 - 150}))["changes"].clone();
    assert_eq!(
        last,
        json!([{"deployer": "many", "object": format!("Event many/event-{COUNT}"), "action": "create"}])
    );

    lists_are_paged(&mut agent);
    events_come_newest_first(&mut agent);
    a_big_object_is_read_by_the_field(&mut agent);
    mistakes_say_what_to_do(&mut agent);
}

fn lists_are_paged(agent: &mut Agent) {
    let first = agent.ok("get", json!({"kind": "ev"}));
    assert_eq!(first["rows"].as_array().unwrap().len(), 50);
    assert_has(first["more"].as_str().unwrap(), &["4950 more", "cursor"]);

    let (mut messages, mut cursor) = (Vec::new(), Value::Null);
    loop {
        let page = agent.ok("get", json!({"kind": "events", "limit": 500, "cursor": cursor}));
        assert!(page.to_string().len() < LIMIT);
        messages.extend(page["rows"].as_array().unwrap().iter().map(|row| row[4].to_string()));
        cursor = page["cursor"].clone();
        if cursor.is_null() {
            break;
        }
    }
    assert_eq!((messages.len(), BTreeSet::from_iter(&messages).len()), (COUNT, COUNT));

    // A list goes on from one of the project's namespaces to the next.
    agent.configure("deployers: {many: {manifests: [many.yaml], namespace: many}, other: {manifests: [x]}}");
    let first = agent.ok("get", json!({"kind": "sa", "limit": 1}));
    let second = agent.ok("get", json!({"kind": "sa", "limit": 1, "cursor": first["cursor"]}));
    assert_eq!([&first["rows"][0][0], &second["rows"][0][0]], ["default", "many"]);
    assert_eq!(first["columns"][0], "Namespace");
    assert_has(&agent.ok("get", json!({"kind": "sa", "all_namespaces": true})).to_string(), &["kube-system"]);
    assert_has(&agent.project.ok(&["get", "cm", "-n", "many"]), &["NAME", "big"]);
}

fn events_come_newest_first(agent: &mut Agent) {
    let mut numbers = |mut arguments: Value| {
        arguments["namespace"] = "many".into();
        let page = agent.ok("events", arguments);
        assert!(page.to_string().len() < LIMIT);
        let number =
            |event: &Value| event["message"].as_str().unwrap().split(' ').next().unwrap().parse().unwrap();
        (
            page["events"].as_array().unwrap().iter().map(number).collect::<Vec<usize>>(),
            page["more"].to_string(),
        )
    };
    let (first, more) = numbers(json!({}));
    assert_eq!(first, Vec::from_iter((COUNT - 20..COUNT).rev()));
    assert_has(&more, &["4980 older", "skip 20"]);
    assert_eq!(numbers(json!({"skip": 20, "limit": 2})).0, [4979, 4978]);
    assert_eq!(numbers(json!({"warnings": true, "limit": 2})).0, [4900, 4800]);
    assert_eq!(numbers(json!({"object": "pod3", "limit": 2})).0, [4993, 4983]);
    let (most, more) = numbers(json!({"limit": 200}));
    assert_has(&more, &[&format!("skip {}", most.len())]);
}

fn a_big_object_is_read_by_the_field(agent: &mut Agent) {
    let whole = agent.ok("get", json!({"kind": "configmap", "name": "big"}));
    assert!(whole.to_string().len() < LIMIT);
    assert_has(whole["more"].as_str().unwrap(), &["field, such as /data"]);
    assert_eq!(agent.ok("get", json!({"kind": "cm/big", "field": "/data/b"})), json!({"yaml": "small\n"}));
}

fn mistakes_say_what_to_do(agent: &mut Agent) {
    for (arguments, words) in [
        (json!({"kind": "deploymnets"}), "did you mean deployments"),
        (json!({"kind": "pods", "name": "--kubeconfig=second.yaml"}), "there is no Pod"),
        (json!({"kind": "sa", "name": "default"}), "give the namespace"),
        (json!({"kind": "pods", "limit": 501}), "500"),
        (json!({"kind": "pods", "cursor": "nonsense"}), "cursor"),
        (json!({"kind": "pods", "selector": "a=b&watch=1"}), "unable to parse"),
    ] {
        assert_has(&agent.error("get", arguments), &[words]);
    }
    agent.project.ok(&["down", "--yes"]);
    assert_has(&agent.error("get", json!({"kind": "pods"})), &["stopped", "xianyun up"]);
}
