//! Clicks on their way out, as DuckDB, Flink and a spreadsheet read them.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use jiff::{Timestamp, ToSpan};

use crate::support::*;

fn duckdb(server: &Carom, sql: &str) -> Value {
    let script = "import duckdb, json, sys; print(json.dumps(duckdb.sql(sys.argv[1]).fetchall()))";
    serde_json::from_str(&run_tool(python(script).arg(sql).current_dir(&server.directory))).unwrap()
}

/// Clicks on `a` and `b`, `step_seconds` apart. Every fifth is a bot's.
fn varied_clicks(numbers: std::ops::Range<u64>, start: Timestamp, step_seconds: i64) -> impl Iterator<Item = Value> {
    (0..).zip(numbers).map(move |(step, number)| {
        let mut click =
            logged_click(number, ["a", "a", "b"][number as usize % 3], start + (step * step_seconds).seconds());
        click["visitor"] = format!("{:x}", (number % 7 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)).into();
        click["country"] = ["DE", "FR", "DE", ""][number as usize % 4].into();
        click["query"] = ["", "utm_source=%3Dcmd"][number as usize % 2].into();
        click["prefetch"] = (number % 5 == 0).into();
        click
    })
}

fn exported_files(server: &Carom, ending: &str) -> Vec<String> {
    let found = run_tool(tool("find", &[".", "-path", &format!("./out/*.{ending}")]).current_dir(&server.directory));
    found.lines().map(String::from).collect()
}

#[test]
fn duckdb_gets_caroms_totals_from_every_export() {
    let mut server = Carom::control("--click-export out");
    ["a", "b"].iter().for_each(|alias| server.alias(alias));
    let start = Timestamp::now() - 30.hours();
    for numbers in [1..400, 400..700, 700..1001] {
        server.ingest(varied_clicks(numbers, start, 200));
        server.kill();
        server.start();
    }
    let folder = "read_parquet('out/*/*/*.parquet', hive_partitioning = true)";
    eventually("all are exported", || {
        !exported_files(&server, "parquet").is_empty()
            && duckdb(&server, &format!("SELECT count(*) FROM {folder}"))[0][0].as_u64().unwrap() >= 1000
    });
    let misplaced = "day != make_timestamp(epoch_us(time))::DATE";
    assert_eq!(duckdb(&server, &format!("SELECT count(*) FROM {folder} WHERE {misplaced}")), json!([[0]]));

    let stats = server.read("/v1/stats");
    let germans = server.read("/v1/links/a/stats?country=DE");
    let totals = json!([[1000, 1000, stats["clicks"], stats["bots"], stats["uniques"], germans["clicks"]]]);
    for file in ["all.parquet", "all.csv", "all.jsonl"] {
        server.cli(&["clicks", "export", "--output", file]).expect(0).says("1000 clicks");
    }
    for source in [folder, "'all.parquet'", "'all.csv'", "'all.jsonl'"] {
        let sums = "count(*), count(DISTINCT id), count(*) FILTER (NOT bot), count(*) FILTER (bot), \
            count(DISTINCT visitor) FILTER (NOT bot), count(*) FILTER (NOT bot AND code = 'a' AND country = 'DE')";
        assert_eq!(duckdb(&server, &format!("SELECT {sums} FROM {source}")), totals, "{source}");
    }
    assert!(std::fs::read_to_string(server.path("all.csv")).unwrap().contains("'=cmd"));
    server.cli(&["clicks", "export", "--format", "parquet", "--follow"]).expect(2).says("--follow needs");
}

#[test]
fn an_export_that_follows_goes_on_with_new_clicks() {
    let server = Carom::serve("");
    ["a", "b"].iter().for_each(|alias| server.alias(alias));
    let arguments = ["clicks", "export", "--follow", "--code", "a", "--api-key", KEY, "--data-dir", "data"];
    let mut child =
        command(BINARY).args(arguments).current_dir(&server.directory).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    for source in ["first", "second"] {
        server.visit("/b");
        server.visit(&format!("/a?utm_source={source}"));
        assert_eq!(serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap()["utm_source"], source);
    }
    child.kill().and_then(|()| child.wait()).unwrap();
}

#[test]
#[ignore = "make test-cluster"]
fn a_bucket_and_a_topic_get_each_click_once_as_json() {
    let (minio, broker) = (Engine::start("minio"), Engine::start("tansu"));
    let (bucket, topic) = (minio.url(), broker.url());
    let mut server =
        Carom::control(&format!("--click-export {bucket} --click-export {topic} --click-export-format jsonl"));
    ["a", "b"].iter().for_each(|alias| server.alias(alias));
    for numbers in [1..200, 200..401] {
        server.ingest(varied_clicks(numbers, Timestamp::now() - 2.hours(), 30));
        std::thread::sleep(std::time::Duration::from_millis(400));
        server.kill();
        server.start();
    }
    let expected = server.all_clicks();
    let assert_gets_all = |what: &str, read: &dyn Fn() -> Vec<String>| {
        eventually(what, || read().len() >= expected.len());
        let mut clicks: Vec<Value> = read().iter().map(|line| serde_json::from_str(line).unwrap()).collect();
        clicks.sort_by_key(|click| click["id"].to_string());
        assert!(clicks == expected, "{what}: {} of {}", clicks.len(), expected.len());
    };
    assert_gets_all("the topic", &|| kafka::values(&broker, topic.rsplit('/').next().unwrap()));

    let (account, name) = bucket["s3://".len()..].split('/').next().unwrap().split_once('@').unwrap();
    let fetch = |path: &str| {
        let signed =
            ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", account, "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"];
        let url = format!("http://127.0.0.1:{}/{name}/{}", minio.port(), path.replace('=', "%3D"));
        run_tool(tool("curl", &["--silent", "--fail-with-body", "--noproxy", "*", &url]).args(signed))
    };
    assert_gets_all("the bucket", &|| {
        let objects: String =
            fetch("").split("<Key>").skip(1).map(|rest| fetch(rest.split('<').next().unwrap())).collect();
        objects.lines().map(String::from).collect()
    });
}

#[test]
#[ignore = "make test-cluster"]
fn flinks_minutes_are_caroms_also_with_late_clicks() {
    let server = Carom::control("--click-export out --click-export-format jsonl");
    ["a", "b"].iter().for_each(|alias| server.alias(alias));
    let start = Timestamp::from_second((Timestamp::now().as_second() / 3600 - 2) * 3600).unwrap();
    server.ingest(varied_clicks(1..301, start, 2));

    let job = include_str!("../../deploy/flink/minutes.sql")
        .replace("/var/lib/carom-clicks", server.path("out").to_str().unwrap());
    std::fs::write(server.path("minutes.sql"), job).unwrap();
    eventually("the first clicks are exported", || !exported_files(&server, "jsonl").is_empty());
    let flink = Flink::run(&server);
    let expected = || {
        let mut minutes = BTreeMap::new();
        for (code, minute) in
            ["a", "b"].iter().flat_map(|code| (0..10).map(move |minute| (code, start + minute.minutes())))
        {
            let stats = server.read(&format!("/v1/links/{code}/stats?from={minute}&to={}", minute + 1.minute()));
            let key = format!("{}, s.example, {code}", minute.strftime("%FT%H:%M"));
            minutes.insert(key, ["clicks", "bots", "uniques"].map(|name| stats[name].as_u64().unwrap()));
        }
        minutes
    };
    flink.await_minutes(&expected());
    // The watermark is at the ninth minute by the time that Flink next looks for files.
    server.ingest(varied_clicks(301..341, start, 1));
    assert_eq!(flink.await_minutes(&expected()), 40, "late clicks");
}

/// Flink's package on PyPI lacks a part of its SQL client, so this hands it the statements.
const RUN_SQL: &str = r#"import org.apache.flink.table.api.*;
public class RunSql {
    public static void main(String[] arguments) throws Exception {
        var flink = TableEnvironment.create(EnvironmentSettings.inStreamingMode());
        flink.getConfig().set("parallelism.default", "1").set("rest.bind-address", "127.0.0.1");
        for (var sql : java.nio.file.Files.readString(java.nio.file.Path.of("minutes.sql")).split(";\\n")) {
            var set = java.util.regex.Pattern.compile("SET '(.*)' = '(.*)'").matcher(sql);
            if (set.find()) flink.getConfig().set(set.group(1), set.group(2)); else flink.executeSql(sql).await();
        }
    }
}"#;

/// A Flink cluster in one process, which runs `minutes.sql` of the server's folder.
struct Flink<'a> {
    child: std::process::Child,
    server: &'a Carom,
}

impl<'a> Flink<'a> {
    fn run(server: &'a Carom) -> Self {
        std::fs::write(server.path("RunSql.java"), RUN_SQL).unwrap();
        let output = std::fs::File::create(server.path("flink.out")).unwrap();
        let libraries = installed("engines/flink/pyflink/lib/*");
        let mut java = tool("java", &["-Xmx768m", "-XX:TieredStopAtLevel=1", "-cp", &libraries, "RunSql.java"]);
        java.current_dir(&server.directory).stdin(Stdio::null());
        Self { child: java.stderr(output.try_clone().unwrap()).stdout(output).spawn().unwrap(), server }
    }

    /// Waits until its rows are these, and returns the sum of their late clicks.
    fn await_minutes(&self, expected: &BTreeMap<String, [u64; 3]>) -> u64 {
        let began = std::time::Instant::now();
        loop {
            let printed = std::fs::read_to_string(self.server.path("flink.out")).unwrap();
            let (mut minutes, mut late) = (BTreeMap::new(), BTreeMap::new());
            for row in printed
                .lines()
                .filter_map(|line| line.strip_prefix("+I[").or(line.strip_prefix("+U["))?.strip_suffix(']'))
            {
                let fields: Vec<_> = row.split(", ").collect();
                minutes.insert(fields[..3].join(", "), [3, 4, 5].map(|place| fields[place].parse().unwrap()));
                late.insert(fields[..3].join(", "), fields[6].parse::<u64>().unwrap());
            }
            if minutes == *expected {
                return late.into_values().sum();
            }
            assert!(began.elapsed() < 3 * PATIENCE && !printed.contains("Exception"), "{printed}\nis not {expected:?}");
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
    }
}

impl Drop for Flink<'_> {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}
