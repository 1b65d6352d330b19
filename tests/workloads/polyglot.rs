//! tests/apps/polyglot: real nginx, Node, Go, Java and Python, built from their Dockerfiles.

use super::apps::App;
use super::*;
use crate::support::Run;
use crate::support::island::on_island;

fn deploy(app: &App, exit_code: i32) -> Value {
    let run = Run::of(&mut app.command(&["deploy", "--verify", "--output", "json"])).expect_code(exit_code);
    serde_json::from_str(&run.stdout).unwrap()
}

#[test]
fn five_runtimes_pass_and_each_crash_leads_to_its_source() {
    on_island(|| {
        let Some(app) = App::copy("tests/apps/polyglot") else { return };
        Run::of(&mut app.command(&["up", "--yes"])).ok();
        let report = deploy(&app, 0);
        assert_eq!(report["built"], json!(["api", "prices", "stock", "worker"]));
        assert_eq!(report["verify"]["checks_passed"], json!(["items", "quote"]), "{report:#}");

        for (file, old, new, error) in [
            ("api/src/settings.js", "properties.currency", "properties.shop.currency", "TypeError"),
            ("stock/shelf/shelf.go", "\treturn Shelf{", "\tShelf(nil)[\"\"] = nil; return Shelf{", "nil map"),
            ("prices/src/main/java/com/shop/prices/PriceList.java", "\"mug\"", "\"tea\"", "duplicate key"),
            ("worker/worker.py", "known = None", "known = json.loads('')", "JSONDecodeError"),
        ] {
            let sound = app.edit(file, old, new);
            let report = deploy(&app, 1);
            let failure = &report.get("failures").unwrap_or(&report["verify"]["failures"])[0];
            assert_has(&failure["logs"].to_string(), &[error]);
            let line = 1 + sound.lines().position(|line| line.contains(old)).unwrap();
            assert_eq!(json!([failure["file"], failure["line"]]), json!([file, line]), "{failure:#}");
            app.project.write(file, sound);
        }
    });
}
