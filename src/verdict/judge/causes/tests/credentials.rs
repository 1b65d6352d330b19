//! Passwords and databases.

use super::*;

#[test]
fn passwords_are_compared_and_never_shown() {
    let login = |given: &str| {
        let objects = with_database(json!({"DATABASE_URL": format!("postgres://app:{given}@db/app")}));
        Scene::of(&objects).connection("web", "db", 5432, 0).cause(crash(), "")
    };
    let wrong = assert_cause(
        login("wr0ng"),
        "web /spec/containers/0/env/0/value:1",
        "differs from POSTGRES_PASSWORD",
    );
    assert!(wrong.certain && !wrong.hint.contains("wr0ng") && !wrong.hint.contains("r1ght"));
    assert_eq!(login("r1ght%21"), None);
}

#[test]
fn a_pod_that_never_connected_is_not_blamed_for_its_password() {
    let objects = with_database(json!({"PGHOST": "db", "PGPASSWORD": "wr0ng"}));
    assert_eq!(Scene::of(&objects).cause(crash(), "password authentication failed for db"), None);
}

#[test]
fn another_users_password_may_differ() {
    let objects = with_database(json!({"PGHOST": "db", "PGPASSWORD": "other", "PGUSER": "reader"}));
    let scene = Scene::of(&objects).connection("web", "db", 5432, 0);
    assert_eq!(scene.cause(crash(), "KeyError: 'price'"), None);
    assert_cause(
        scene.cause(crash(), "FATAL: role \"reader\" is unknown"),
        "web /spec/containers/0/env/2/value:1",
        "POSTGRES_USER",
    );
}

#[test]
fn a_database_that_the_server_was_not_given_counts_if_the_log_is_about_it() {
    let mut objects = with_database(json!({"DATABASE_URL": "postgres://app:r1ght!@db/shop_dev"}));
    objects[1]["spec"]["containers"][0]["env"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "POSTGRES_DB", "value": "shop"}));
    let scene = Scene::of(&objects).connection("web", "db", 5432, 0);
    assert_cause(
        scene.cause(crash(), "no database shop_dev"),
        "web /spec/containers/0/env/0/value:1",
        "POSTGRES_DB",
    );
    assert_eq!(scene.cause(crash(), "no table orders"), None);
}

#[test]
fn a_password_that_is_newer_than_the_databases_volume_is_a_lead() {
    let mut objects = with_database(json!({"PGHOST": "db", "PGPASSWORD": "r1ght!"}));
    let volumes = json!([{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]);
    objects[1] = with(
        objects[1].take(),
        json!({"metadata": {"creationTimestamp": at(30)}, "spec": {"volumes": volumes}}),
    );
    objects.push(object("v1", "PersistentVolumeClaim", "data", json!({})));
    let found =
        Scene::of(&objects).connection("web", "db", 5432, 0).cause(crash(), "password authentication failed");
    assert!(!assert_cause(found, "db /spec/containers/0/env/0/value:1", "first filled").certain);
}
