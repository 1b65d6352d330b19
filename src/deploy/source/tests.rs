//! Places in `tests/apps/traced`. Its `printed` folder holds what kustomize and helm make of it, and
//! a test with the real programs keeps that true.

use std::fs;
use std::path::Path;

use super::*;
use crate::sys::files::write_below;

/// An object as `Kind/name`, a pointer that may end with `#LINE`, a file, and what the line there holds.
type Expected<'a> = (&'a str, &'a str, &'a str, &'a str);

/// Checks the places for a deployer, with the files as they are and as Windows may save them.
fn assert_places(deployer: &str, expected: &[Expected<'_>]) -> Vec<Object> {
    assert_places_after(|_| (), deployer, expected)
}

fn assert_places_after(edit: fn(&Path), deployer: &str, expected: &[Expected<'_>]) -> Vec<Object> {
    let app = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/apps/traced");
    let printed = fs::read(app.join(format!("printed/{deployer}.yaml"))).unwrap();
    let mut objects = Vec::new();
    for is_from_windows in [true, false] {
        let copy = tempfile::tempdir().unwrap();
        for entry in walkdir::WalkDir::new(&app).into_iter().flatten().filter(|it| it.file_type().is_file()) {
            let mut text = fs::read_to_string(entry.path()).unwrap();
            if is_from_windows && entry.path().extension().is_some_and(|it| it == "yaml" || it == "tpl") {
                text = format!("\u{feff}\r\n\r\n{}", text.replace('\n', "\r\n"));
            }
            write_below(copy.path(), entry.path().strip_prefix(&app).unwrap(), text).unwrap();
        }
        edit(copy.path());
        let project = Project::load(&copy.path().join("xianyun.yaml")).unwrap();
        let sources = Sources::of(&project, &project.config.deployers[deployer]).unwrap();
        objects = match sources.chart {
            Some(_) => helm::recorded(&project, deployer, &sources, printed.clone()).unwrap(),
            None => kustomize::objects(Ok(printed.clone()), &sources).unwrap(),
        };
        let mut wrong = Vec::new();
        for (name, field, file, text) in expected {
            let object = objects.iter().find(|it| format!("{}/{}", it.id.kind, it.written_name()) == *name);
            let (object, pointer) = (object.expect(name), field.replace("POD", "/spec/template/spec"));
            let place = match pointer.split_once('#') {
                Some((pointer, line)) => object.locate_line(pointer, line.parse().unwrap()),
                None => object.locate(&pointer),
            };
            let place = place.unwrap();
            let written = fs::read_to_string(copy.path().join(&place.file)).unwrap();
            let line = place.line.and_then(|line| written.lines().nth(line as usize - 1)).unwrap_or_default();
            if place.file != *file || !line.contains(text) {
                wrong.push(format!("{name} {field}: {place:?}: {line}"));
            }
        }
        assert!(wrong.is_empty(), "{wrong:#?}");
    }
    objects
}

#[test]
fn a_generated_value_is_found_in_its_source() {
    let (map, base) = ("ConfigMap/settings", "base/kustomization.yaml");
    let objects = assert_places(
        "overlay",
        &[
            (map, "", base, "name: settings"),
            (map, "/data/nginx.conf", "base/nginx.conf", "server {"),
            (map, "/data/nginx.conf#2", "base/nginx.conf", "proxy_pass"),
            (map, "/data/renamed.txt#3", "base/nginx.conf", "}"),
            (map, "/data/CACHE#1", "base/app.env", "CACHE="),
            (map, "/data/COLOUR", base, "COLOUR=blue"),
            (map, "/data/SIZE", "overlay/kustomization.yaml", "SIZE=large"),
            (map, "/data/MISSING", base, "name: settings"),
            ("Secret/login", "/data/USER", base, "USER=ada"),
        ],
    );
    assert!(
        objects.iter().any(|it| it.id.name.starts_with("dev-settings-") && it.written_name() == "settings")
    );
}

#[test]
fn a_patched_field_is_found_in_the_last_patch_that_sets_it() {
    let (web, base, patch, top) =
        ("Deployment/web", "base/web.yaml", "overlay/web.yaml", "overlay/kustomization.yaml");
    assert_places(
        "overlay",
        &[
            (web, "POD/containers/0", base, "name: sidecar"),
            (web, "POD/containers/0/workingDir", patch, "workingDir"),
            (web, "POD/containers/0/args/0", "overlay/args.json", "--zeroth"),
            (web, "POD/containers/0/args/1", base, "--first"),
            (web, "POD/containers/0/args/2", "overlay/args.json", "--last"),
            (web, "POD/containers/1/env/0/name", patch, "ADDED"),
            (web, "POD/containers/1/env/1/value", patch, "value: overlay"),
            (web, "POD/containers/1/env/2", base, "KEPT"),
            (web, "POD/containers/1/command/2#2", base, "db:5432"),
            (web, "POD/containers/1/envFrom/0/configMapRef/name", base, "configMapRef"),
            (web, "/spec/minReadySeconds", "debug/kustomization.yaml", "value: 7"),
            ("Service/web", "/spec/ports/0/targetPort", top, "targetPort: 9090"),
            ("Service/web", "/spec/ports/0/name", base, "name: http"),
        ],
    );
}

#[test]
fn a_transformed_field_is_found_in_the_kustomization() {
    let (web, top) = ("Deployment/web", "overlay/kustomization.yaml");
    assert_places(
        "overlay",
        &[
            (web, "/spec/replicas", top, "count: 2"),
            (web, "/metadata/namespace", top, "namespace: dev"),
            (web, "POD/containers/1/image", top, "newTag"),
            (web, "POD/containers/0/image", "base/web.yaml", "shop/sidecar:1"),
            (web, "POD/containers/1/env/3/value", "base/app.env", "QUEUE="),
            ("Service/web", "/spec/selector/stage", top, "stage: dev"),
            ("Service/web", "/spec/selector/app", "base/web.yaml", "selector: {app: web}"),
        ],
    );
}

#[test]
fn a_charts_field_is_found_in_the_values_that_supply_it() {
    let (web, values) = ("Deployment/shop-web", "chart/values.yaml");
    assert_places(
        "shop",
        &[
            (web, "/spec/replicas", "xianyun.yaml", "replicas: 3"),
            (web, "POD/containers/0/image", "dev.yaml", "tag:"),
            (web, "POD/containers/0/ports/1/containerPort", values, "port: 8080 # metrics"),
            (web, "POD/containers/0/env/1/value", "dev.yaml", "port: 5433"),
            (web, "POD/containers/0/env/2/value", values, "LEVEL"),
            (web, "POD/containers/0/env/3/value", "xianyun.yaml", "env.MODE"),
            (web, "POD/containers/0/env/4/value", values, "OTHER"),
            (web, "POD/containers/0/env/5/value", "xianyun.yaml", "extraEnv[0].value"),
            (web, "POD/containers/0/resources/limits/memory", "dev.yaml", "memory"),
            (web, "POD/containers/0/resources/requests/cpu", "dev.yaml", "resources"),
            (web, "POD/containers/0/readinessProbe/httpGet/path", values, "probePath"),
            ("Secret/login", "/data/password", values, "password"),
            ("Service/cache", "/spec/ports/0/port", "dev.yaml", "6380"),
            ("Service/cache", "/spec/ports/0/targetPort", "chart/charts/store/values.yaml", "7000"),
        ],
    );
}

#[test]
fn what_a_template_writes_itself_is_not_blamed_on_an_equal_value() {
    let (web, template, settings) =
        ("Deployment/shop-web", "chart/templates/web.yaml", "chart/templates/settings.yaml");
    assert_places(
        "shop",
        &[
            (web, "", template, "apiVersion"),
            (web, "POD/containers/0/env/0/value", template, "value: info"),
            (web, "POD/containers/0/livenessProbe", template, "- name: web"),
            (
                web,
                "POD/containers/0/readinessProbe/httpGet/port",
                "chart/templates/_helpers.tpl",
                "port: 8080",
            ),
            ("ConfigMap/second", "/data/motd", settings, "motd: plain"),
            ("Secret/login", "/data/user", settings, "user: ada"),
        ],
    );
}

#[test]
fn a_line_of_a_charts_text_is_found_where_it_comes_from() {
    let (map, settings) = ("ConfigMap/files", "chart/templates/settings.yaml");
    assert_places(
        "shop",
        &[
            (map, "/data/nginx.conf#2", "chart/files/nginx.conf", "proxy_pass"),
            (map, "/data/a.ini#2", "chart/files/more/a.ini", "host = a"),
            (map, "/data/motd#2", "chart/values.yaml", "to {{"),
            (map, "/data/app.ini#2", "chart/values.yaml", "host: db"),
            (map, "/data/app.ini#3", settings, "pool = 5"),
            (map, "/data/app.ini#9", settings, "app.ini"),
        ],
    );
}

/// A remote chart is unpacked in the same way.
#[test]
fn a_packed_charts_field_is_found_where_it_can_be_overridden() {
    let pack = |root: &Path| {
        let file = fs::File::create(root.join("shop.tgz")).unwrap();
        let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(file, flate2::Compression::fast()));
        tar.append_dir_all("shop", root.join("chart")).unwrap();
        tar.into_inner().unwrap().finish().unwrap();
        let config = fs::read_to_string(root.join("xianyun.yaml")).unwrap();
        write_below(root, "xianyun.yaml", config.replace("chart: chart", "chart: shop.tgz")).unwrap();
    };
    let web = "Deployment/shop-web";
    assert_places_after(
        pack,
        "shop",
        &[
            (web, "/spec/replicas", "xianyun.yaml", "replicas: 3"),
            (web, "POD/containers/0/image", "dev.yaml", "tag:"),
            (web, "POD/containers/0/env/0/value", "xianyun.yaml", "helm:"),
            (web, "POD/containers/0/readinessProbe/httpGet/path", "xianyun.yaml", "helm:"),
            ("Service/cache", "/spec/ports/0/targetPort", "dev.yaml", "cache:"),
        ],
    );
}
