use ccl_topo::{Error, Rank, machine::Machine};

const INTEL: &str = r#"arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143""#;
const AMD: &str = r#"arch="x86_64" vendor="AuthenticAMD""#;
const GEN4: &str = r#"link_speed="16.0 GT/s PCIe" link_width="16""#;

fn gpu(rank: u32, model: &str, links: &str) -> String {
    format!(
        r#"<pci busid="0000:1{rank}:00.0" class="0x030200" {GEN4}><gpu rank="{rank}" {model}>{links}</gpu></pci>"#
    )
}

fn link(tag: &str, to: u32, count: u32) -> String {
    format!(r#"<{tag} target="0000:1{to}:00.0" count="{count}" tclass="0x030200"/>"#)
}

fn switch(bus: u32, ids: &str, inside: &str) -> String {
    format!(r#"<pci busid="0000:2{bus}:00.0" class="0x060400" {ids} {GEN4}>{inside}</pci>"#)
}

fn system(cpu: &str, sockets: &[String]) -> String {
    let cpus = (0..)
        .zip(sockets)
        .map(|(id, inside)| format!("<cpu numaid=\"{id}\" {cpu}>{inside}</cpu>\n"));
    format!("<system version=\"1\">\n{}</system>", cpus.collect::<String>())
}

/// The paths from rank 0.
fn paths(text: &str) -> Vec<String> {
    let paths = Machine::from_xml(text).unwrap().paths().unwrap();
    paths
        .iter()
        .filter(|p| p.src == Rank(0))
        .map(|p| format!("{} {}", p.kind, p.gbytes_per_s))
        .collect()
}

/// One GPU at each distance from rank 0.
pub(crate) fn pcie_box() -> String {
    let plain = |rank| gpu(rank, r#"sm="89""#, "");
    let near = switch(1, "", &(plain(0) + &plain(1)));
    system(INTEL, &[switch(0, "", &(near + &plain(2))) + &plain(3), plain(4)])
}

#[test]
fn pcie_paths_take_the_name_of_the_worst_thing_on_them() {
    assert_eq!(paths(&pcie_box()), ["PIX 24", "PXB 24", "PHB 24", "SYS 22"]);
}

#[test]
fn nccl_relays_through_one_gpu_and_rccl_through_none() {
    let line = |tag, model| {
        let links = [
            link(tag, 1, 2),
            link(tag, 0, 2) + &link(tag, 2, 1),
            link(tag, 1, 1) + &link(tag, 3, 1),
            link(tag, 2, 1),
        ];
        system(AMD, &[(0..).zip(links).map(|(rank, links)| gpu(rank, model, &links)).collect()])
    };
    assert_eq!(paths(&line("nvlink", r#"sm="70""#)), ["NVL 40", "NVB 20", "PHB 24"]);
    assert_eq!(
        paths(&line("xgmi", r#"sm="110" gcn="gfx90a:xnack-""#)),
        ["XGMI 72", "PHB 24", "PHB 24"]
    );
}

#[test]
fn a_two_level_broadcom_switch_is_one() {
    let behind = |ids: &str| {
        let half = |rank| switch(rank + 1, ids, &gpu(rank, r#"sm="80""#, ""));
        paths(&system(INTEL, &[switch(0, ids, &(half(0) + &half(1)))]))
    };
    let ids =
        r#"vendor="0x1000" device="0xc010" subsystem_vendor="0x1000" subsystem_device="0xa096""#;
    assert_eq!((behind(ids), behind("")), (vec!["PIX 24".to_owned()], vec!["PXB 24".to_owned()]));
}

#[test]
fn hosts_meet_through_their_network_cards() {
    let host = |rank, nic| {
        format!(
            r#"<cpu host_hash="0x{rank}" numaid="0" {AMD}>{}{nic}</cpu>"#,
            gpu(rank, r#"sm="80""#, "")
        )
    };
    let nic = r#"<nic><net dev="0" speed="100000"/></nic>"#;
    let text = format!("<system>{}{}{}</system>", host(0, nic), host(1, nic), host(2, ""));
    assert_eq!(paths(&text), ["NET 12.5", "DIS 0"]);
}

#[test]
fn the_network_keeps_the_librarys_paths_and_shares_their_links() {
    let network = Machine::from_xml(&pcie_box()).unwrap().network().unwrap();
    let route = |src, dst| network.route(Rank(src), Rank(dst)).unwrap();
    assert_eq!([1, 2, 3, 4].map(|dst| route(0, dst).len()), [2, 3, 4, 5]);
    assert_eq!(route(0, 4)[1..], route(1, 4)[1..]);
}

#[test]
fn a_template_is_named_as_one() {
    let slot = format!(r#"<pci busid="0000:10:00.0" class="0x030200" {GEN4}/>"#);
    let template = Err(Error::Template { cpus: 1, devices: 1 });
    assert_eq!(Machine::from_xml(&system(INTEL, &[slot])).unwrap().paths(), template);
    let bare = system("", &[r#"<pci busid="0000:10:00.0"/>"#.into()]);
    assert_eq!(Machine::from_xml(&bare).and_then(|machine| machine.paths()), template);
}

#[test]
fn bad_files_name_line_and_cause() {
    let error = |text: String| Machine::from_xml(&text).unwrap_err().to_string();
    assert_eq!(
        error(pcie_box().replace("rank=\"4\"", "rank=\"1\"")),
        "line 3: <gpu>: each GPU needs a rank and a bus id of its own"
    );
    assert_eq!(error(pcie_box().replace("</system>", "")), "line 4: the file is cut short");
    assert_eq!(error("<algo/>".into()), "line 1: <algo>: the file must hold one `<system>`");
    assert!(error(format!("<system>{}", "<pci>".repeat(100_000))).contains("levels of nesting"));
}
