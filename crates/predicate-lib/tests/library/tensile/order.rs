use predicate_lib::tensile::{Library, Predicate};

fn predicate(text: &str) -> Predicate {
    text.parse().unwrap()
}

fn merged_rows(names: &[&str]) -> Vec<Predicate> {
    let libraries = names.iter().map(|name| Library::default().when(predicate(name)));
    match libraries.reduce(|all, one| all.merge(one).unwrap()) {
        Some(Library::Rows(rows)) => rows.into_iter().map(|row| row.predicate).collect(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn cu_efficiency_sorts_before_the_fallback() {
    let (cu, any) = (predicate("CUEfficiency"), predicate("TruePred"));
    assert!(cu < any);
    assert_eq!(any.cmp(&cu), std::cmp::Ordering::Greater);
}

#[test]
fn metric_rows_merge_alike_in_any_order_and_lose_duplicates() {
    let (cu, any) = ("CUEfficiency", "TruePred");
    let orders: [&[&str]; 8] = [
        &[cu, any],
        &[any, cu],
        &[cu, cu, any, any],
        &[cu, any, cu, any],
        &[cu, any, any, cu],
        &[any, cu, cu, any],
        &[any, cu, any, cu],
        &[any, any, cu, cu],
    ];
    for order in orders {
        assert_eq!(merged_rows(order), [cu, any].map(predicate), "{order:?}");
    }
}

#[test]
fn particular_hardware_comes_first_and_types_sort_by_code() {
    let device = |arch: &str, more: &str| {
        let processor = format!("{{type: Processor, value: {arch}}}");
        match more {
            "" => format!("{{type: AMDGPU, value: {processor}}}"),
            _ => format!("{{type: AMDGPU, value: {{type: And, value: [{processor}, {more}]}}}}"),
        }
    };
    let types = |name: &str| format!("{{type: TypesEqual, value: [{name}, Half, Half, Half]}}");
    let sorted = [
        device("gfx942", "{type: IsAPU, value: 1}"),
        device("gfx942", "{type: CUCount, value: 80}, {type: IsAPU, value: 0}"),
        device("gfx942", "{type: IsAPU, value: 0}"),
        device("gfx90a", "{type: CUCount, value: 104}"),
        device("gfx942", "{type: CUCount, value: 20}"),
        device("gfx1030", ""),
        device("gfx803", ""),
        types("Float"),
        types("Double"),
        types("BFloat16"),
        "TruePred".into(),
    ];
    let reversed: Vec<_> = sorted.iter().rev().map(String::as_str).collect();
    assert_eq!(merged_rows(&reversed), sorted.map(|text| predicate(&text)));
}
