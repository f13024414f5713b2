//! Fuzzes the files that can be imported. The first byte chooses the options, and whether the rest is the sheet of a
//! workbook.

use std::io::{Cursor, Write};

use carom_controlplane::{DateOrder, ImportEvent, ImportOptions, try_import};
use carom_link::TargetRules;
use zip::write::{SimpleFileOptions, ZipWriter};

use crate::files::in_memory;

const IS_SHEET: u8 = 1;

/// Each row is either a link with a target that is fit for a header, or a reject that names its cause.
pub fn check(data: &[u8]) -> bool {
    let Some((&choices, content)) = data.split_first() else { return false };
    let mut options = ImportOptions::default();
    (options.new_codes, options.create_domains, options.list) = (choices & 2 != 0, choices & 4 == 0, Some(u64::MAX));
    options.date_order = (choices & 8 != 0).then_some(DateOrder::Dmy);
    options.tz = (choices & 16 != 0).then(|| "Europe/Berlin".into());
    let (file, _) = if choices & IS_SHEET == 0 { in_memory(content) } else { in_memory(&workbook(content)) };
    let (mut links, mut rejects) = (0, 0);
    let outcome = try_import(&file, &options, TargetRules::default(), &mut |event| {
        match event {
            ImportEvent::Link { link } => {
                assert!(link["url"].as_str().unwrap_or_default().bytes().all(|byte| byte.is_ascii_graphic()));
                links += 1;
            }
            ImportEvent::Reject(reject) => {
                assert!(!reject.cause.is_empty());
                rejects += 1;
            }
            _ => {}
        }
        Ok(())
    });
    outcome.is_ok_and(|tally| {
        assert_eq!((tally.created, tally.rejected), (links, rejects));
        links > 0 && rejects == 0
    })
}

fn workbook(sheet: &[u8]) -> Vec<u8> {
    const KIND: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let relation = |kind, part| {
        format!(r#"<Relationships><Relationship Id="a" Type="{KIND}/{kind}" Target="{part}"/></Relationships>"#)
    };
    let parts = [
        ("_rels/.rels", relation("officeDocument", "xl/workbook.xml").into_bytes()),
        ("xl/_rels/workbook.xml.rels", relation("worksheet", "worksheets/a.xml").into_bytes()),
        (
            "xl/workbook.xml",
            format!(r#"<workbook xmlns:r="{KIND}"><sheets><sheet name="a" r:id="a"/></sheets></workbook>"#)
                .into_bytes(),
        ),
        (
            "xl/styles.xml",
            br#"<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs></styleSheet>"#.into(),
        ),
        (
            "xl/sharedStrings.xml",
            b"<sst><si><t>code</t></si><si><t>url</t></si><si><t>created_at</t></si></sst>".into(),
        ),
        ("xl/worksheets/a.xml", sheet.into()),
    ];
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in parts {
        zip.start_file(name, SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored))
            .expect("room");
        zip.write_all(&content).expect("room");
    }
    zip.finish().expect("room").into_inner()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let sheet = r#"<worksheet><sheetData><row r="1"><c r="A1" t="s"><v>0</v></c><c r="B1" t="s"><v>1</v></c><c r="C1" t="s"><v>2</v></c></row>
        <row r="2"><c r="A2"><v>7</v></c><c r="B2" t="inlineStr"><is><t>a.example</t></is></c><c r="C2" s="1"><v>45000.5</v></c></row></sheetData></worksheet>"#;
    let texts = [
        "code,url,title,tags,created_at,expires_at,clicks,status\r\na,https://a.example/,\"A, \"\"b\"\"\",x|y,31/1/2020 9:30 PM,2099-01-31T09:00:00+01:00,\"1,200\",active\r\n",
        "\u{feff}Links\nshort_url;long_url;created;forward_path;redirect_status;max_visits\nhttps://go.example/a/b;a.example;Jan 5, 2020;yes;308;5\n",
        "keyword\turl\ttimestamp\tios\tgeo\nb\thttp://b.example\t1700000000\thttps://c.example\t{\"SE\":\"https://d.example\"}\n",
        r#"{"code":"a","url":"https://a.example","tags":["x"],"rules":[{"if":{"language":["de"],"country":["DE"]},"url":"https://b.example"}],"split":[{"url":"https://c.example","weight":1},{"url":"https://d.example","weight":2}]}"#,
        r#"{"shortUrls":{"data":[{"shortCode":"a","longUrl":"https://a.example","meta":{"maxVisits":2},"visitsSummary":{"total":1},
            "redirectRules":[{"longUrl":"https://b.example","priority":1,"conditions":[{"type":"device","matchValue":"ios"}]}]}]}}"#,
        "map $uri $target {\n    default \"\";\n    /a 'https://a.example/'; # a\n    /b https://b.example;\n}\n",
        "/a https://a.example 301\n/b/* https://b.example/:splat 302!\n",
        r#"{"redirects":[{"source":"/a/:rest*","destination":"https://a.example/:rest*","permanent":false}]}"#,
        r#"{"a":"https://a.example","links":"https://b.example","c":{"url":"https://c.example","expires_at":20990131}}"#,
        "https://a.example\nb.example/c\n",
        "# moved\nRedirect permanent /a.html https://a.example/b\nRedirect 302 \"/c\" \"https://c.example\"\n",
        "- from: /a\n  to: https://a.example/b\n- {from: /c, to: 'https://c.example'}\n",
        "DocumentRoot /w\n<VirtualHost *:80>\nServerName s.example\nRedirectMatch 308 ^/m/?$ https://a.example\n<Directory /w/d>\n\
         RewriteEngine On\nRewriteRule ^a/(.*)$ \\\n https://a.example/$1 [R=301,NC,QSA]\n</Directory>\n</VirtualHost>\n",
        "map $uri $to { /a https://a.example; }\nserver { if ($to) { return 301 $to$is_args$args; } proxy_pass $other; }\n",
        "%YAML 1.2\n---\n- &one {code: 1.10, url: a.example, tags: [7, x], metadata: {n: +1}}\n- {<<: *one, code: True}\n",
        "s.example/a,https://a.example\ns.example/b/,https://b.example,302,TRUE,FALSE,TRUE\n",
        "code,url,metadata.order,card_title\n/index.php?id=7,https://a.example,1,A\n",
        "INSERT INTO `yourls_url` (`keyword`, `url`, `title`, `timestamp`, `clicks`) VALUES\n\
         ('a', 'https://a.example/(1)', 'A \\'b\\'', '2021-02-03 04:05:06', 7),\n('b', 'https://b.example', NULL, '2021-02-03 04:05:07', 0);\n",
    ];
    texts
        .map(|text| format!("\0{text}").into_bytes())
        .into_iter()
        .chain([[&[IS_SHEET], sheet.as_bytes()].concat()])
        .collect()
}
