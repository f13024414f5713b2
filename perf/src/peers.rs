//! Writes the configuration of the other servers, and the files for repeating a run with wrk and h2load.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::json;

use crate::links::Links;
use crate::load::BROWSER_FIELDS;
use crate::process::words;

/// Writes nginx's configuration, and returns its command. `more` goes into the `server` block.
pub fn nginx(links: &Links, cores: u16, port: u16, program: Vec<String>, more: &str) -> Result<Vec<String>> {
    let map: String = links.all.iter().map(|(code, url)| format!("/{code} \"{url}\";\n")).collect();
    fs::write(links.directory.join("nginx.map"), map)?;
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path nginx-temp;"))
        .join(" ");
    let configuration = format!(
        "daemon off; worker_processes {cores}; pid nginx-{port}.pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
    {temporary}
    access_log scratch/access.log combined buffer=64k flush=1s;
    keepalive_requests 1000000000;
    server_tokens off;
    map_hash_max_size 4194304;
    map_hash_bucket_size 256;
    map $uri $target {{ include nginx.map; }}
    server {{
        listen 127.0.0.1:{port} backlog=4096 reuseport;
        {more}
        add_header Cache-Control \"private, max-age=60\";
        if ($target = \"\") {{ return 404; }}
        return 302 $target;
    }}
}}
"
    );
    fs::write(links.directory.join(format!("nginx-{port}.conf")), configuration)?;
    Ok([program, words(&format!("-e stderr -p {{}} -c nginx-{port}.conf"), &[&links.directory])].concat())
}

/// Configures h2o to send a constant reply, with no log.
pub fn h2o(links: &Links, cores: u16, port: u16, tls_port: u16, location: &str) -> Result<Vec<String>> {
    let file = |name| links.directory.join(name);
    let tls = json!({ "certificate-file": file("site.pem"), "key-file": file("site.key"), "ocsp-update-interval": 0 });
    let reply =
        format!("redirect: {{url: \"{location}\", status: 302}}, header.set: \"cache-control: private, max-age=60\"");
    let configuration = format!(
        "num-threads: {cores}\nmax-connections: 65536\nlisten: {{host: 127.0.0.1, port: {port}}}\n\
         listen: {{host: 127.0.0.1, port: {tls_port}, ssl: {tls}}}\nhosts: {{default: {{paths: {{/: {{{reply}}}}}}}}}\n"
    );
    fs::write(file("h2o.conf"), configuration)?;
    Ok(words("h2o -c {}", &[&file("h2o.conf")]))
}

/// Configures Caddy to send a constant reply, with no log. It gets no links, because its `map` is a list that is
/// searched in order.
pub fn caddy(links: &Links, port: u16, tls_port: u16, location: &str) -> Result<Vec<String>> {
    let file = |name| links.directory.join(name);
    let reply = json!({ "handler": "static_response", "status_code": 302, "headers": { "Location": [location], "Cache-Control": ["private, max-age=60"] } });
    let server = |port: u16| json!({ "listen": [format!("127.0.0.1:{port}")], "routes": [{ "handle": [reply] }], "automatic_https": { "disable": true } });
    let (plain, mut secure) = (server(port), server(tls_port));
    secure["tls_connection_policies"] = json!([{}]);
    let configuration = json!({
        "admin": { "disabled": true, "config": { "persist": false } },
        "storage": { "module": "file_system", "root": file("caddy") },
        "apps": {
            "tls": { "certificates": { "load_files": [{ "certificate": file("site.pem"), "key": file("site.key") }] } },
            "http": { "servers": { "plain": plain, "secure": secure } },
        },
    });
    fs::write(file("caddy.json"), configuration.to_string())?;
    Ok(words("caddy run --config {}", &[&file("caddy.json")]))
}

pub fn haproxy(links: &Links, cores: u16, port: u16) -> Result<Vec<String>> {
    let map: String = links.all.iter().map(|(code, url)| format!("/{code} {url}\n")).collect();
    fs::write(links.directory.join("haproxy.map"), map)?;
    let configuration = format!(
        "global
    nbthread {cores}
    maxconn {}
frontend links
    mode http
    timeout client 60s
    bind 127.0.0.1:{port}
    http-request set-var(txn.target) path,map_str(haproxy.map)
    http-request return status 404 unless {{ var(txn.target) -m found }}
    http-request return status 302 hdr location %[var(txn.target)] hdr cache-control \"private, max-age=60\"
",
        4096.max(512 * u32::from(cores))
    );
    fs::write(links.directory.join("haproxy.cfg"), configuration)?;
    Ok(words("haproxy -db -C {} -f haproxy.cfg", &[&links.directory]))
}

/// Returns commands that put a similar load on `PORT` with common tools, which do not check the replies.
pub fn load_commands(links: &Links) -> Result<Vec<Vec<String>>> {
    let paths: String =
        links.draws[..200_000].iter().map(|&link| format!("/{}\n", links.all[link as usize].0)).collect();
    let (list, script) = (links.directory.join("paths.txt"), links.directory.join("paths.lua"));
    fs::write(&list, paths)?;
    let lua = format!(
        "local requests, at = {{}}, 0
function init()
  local fields = ([[\n{BROWSER_FIELDS}\n]]):gsub('\\n', '\\r\\n')
  for path in io.lines({list:?}) do requests[#requests + 1] = 'GET ' .. path .. ' HTTP/1.1\\r\\n' .. fields end
end
function request() at = at % #requests + 1; return requests[at] end
"
    );
    fs::write(&script, lua)?;
    let command = |text: &str, file: &Path| words(text, &[file]);
    Ok(vec![
        command("wrk -t1 -c256 -d10s --latency -s {} http://127.0.0.1:PORT", &script),
        command("h2load --h1 -t1 -c256 -m16 -D10 -i {} -B http://127.0.0.1:PORT", &list),
    ])
}
