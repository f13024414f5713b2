//! Writes the configuration of nginx and HAProxy, and the files for repeating a run with wrk and h2load.

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::links::Links;
use crate::load::BROWSER_FIELDS;
use crate::process::words;

pub fn nginx(links: &Links, port: u16) -> Result<Vec<String>> {
    let map: String = links.all.iter().map(|(code, url)| format!("/{code} \"{url}\";\n")).collect();
    fs::write(links.directory.join("nginx.map"), map)?;
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path nginx-temp;"))
        .join(" ");
    let configuration = format!(
        "daemon off; worker_processes 1; pid nginx.pid; error_log stderr;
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
        listen 127.0.0.1:{port} backlog=4096;
        add_header Cache-Control \"private, max-age=60\";
        if ($target = \"\") {{ return 404; }}
        return 302 $target;
    }}
}}
"
    );
    fs::write(links.directory.join("nginx.conf"), configuration)?;
    Ok(words("nginx -e stderr -p {} -c nginx.conf", &[&links.directory]))
}

pub fn haproxy(links: &Links, port: u16) -> Result<Vec<String>> {
    let map: String = links.all.iter().map(|(code, url)| format!("/{code} {url}\n")).collect();
    fs::write(links.directory.join("haproxy.map"), map)?;
    let configuration = format!(
        "global
    nbthread 1
    maxconn 4096
frontend links
    mode http
    timeout client 60s
    bind 127.0.0.1:{port}
    http-request set-var(txn.target) path,map_str(haproxy.map)
    http-request return status 404 unless {{ var(txn.target) -m found }}
    http-request return status 302 hdr location %[var(txn.target)] hdr cache-control \"private, max-age=60\"
"
    );
    fs::write(links.directory.join("haproxy.cfg"), configuration)?;
    Ok(words("haproxy -db -C {} -f haproxy.cfg", &[&links.directory]))
}

/// Commands that put a like load on `PORT` with common tools, which do not check the replies.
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
