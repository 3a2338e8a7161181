import pytest
from event_files import make_events, read, text
from numpy.testing import assert_array_equal

from eas_neuro.errors import UserError
from eas_neuro.events import open_recording

EVENTS = make_events(60)
CLEAN = text(EVENTS)
FORMS = {
    "no header": text(EVENTS, header=""),
    "Windows": "\ufeff" + text(EVENTS, header="T,X,Y,P\r\n", end="\r\n"),
    "old Mac": text(EVENTS, header="", end="\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": text(EVENTS, "{t};{x};{y};{p}", "t;x;y;p\n"),
    "decimal commas": text(EVENTS, "{s:.6f};{x};{y};{p}", "time;x;y;pol\n").replace(".", ","),
    "decimal commas, spaces": text(EVENTS, "{s:.6f} {x} {y} {p}", "").replace(".", ","),
    "tabs": text(EVENTS, "{t}\t{x}\t{y}\t{sign}", ""),
    "aligned": text(EVENTS, "{s:12.9f} {x:4} {y:4} {sign:+}", "# t [s], x, y, p\n"),
    "comma and space": text(EVENTS, "{t}, {x}, {y}, {p}", "t, x, y, p\n"),
    "savetxt": text(EVENTS, "{s:.18e} {x:.18e} {y:.18e} {p:.18e}", "# t x y p\n"),
    "quoted": text(EVENTS, '"{t}","{x}","{y}","{p}"', '"t","x","y","p"\n'),
    "Metavision": text(EVENTS, "{x},{y},{p},{t}", "%geometry:90,60\n"),
    "tonic's order": text(EVENTS, "{x} {y} {t} {p}", ""),
    "any named order": text(EVENTS, "{p},{y},{t},{x}", "Polarity,Y,Timestamp,X\n"),
    "pandas": text(EVENTS, "7,{t},{x},{y},{on},left", ",t,x,y,on,camera\n"),
    "milliseconds by name": text(EVENTS, "{ms},{x},{y},{p}", "time (ms),x,y,p\n"),
    "nanoseconds by name": text(EVENTS, "{t}000,{x},{y},{p}", "t_ns,x,y,p\n"),
    "titles": "Drive 3, camera 2\n\n" + CLEAN,
    "empty rows": text(EVENTS, end="\n,,,\n\n"),
    "trailing separators": text(EVENTS, end=",\n"),
    "comments": text(EVENTS, end="\n# a note\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_result(form, tmp_path):
    (tmp_path / "a.csv").write_bytes(FORMS[form].encode())
    assert_array_equal(read(tmp_path / "a.csv"), EVENTS)


@pytest.mark.parametrize("time", ["{t}", "{t}000", "{s:.6f}", "{ms:.3f}"])
def test_unix_times_show_their_unit(time, tmp_path):
    events = make_events(60, start=1_700_000_000_000_000)
    (tmp_path / "a.txt").write_text(text(events, time + " {x} {y} {p}", ""))
    assert_array_equal(read(tmp_path / "a.txt"), events)


def test_an_unclear_unit_is_settled_by_the_option(tmp_path):
    (tmp_path / "a.txt").write_text(text(EVENTS, "{ms:.3f} {x} {y} {p}", ""))
    with pytest.raises(UserError, match=r"seconds or milliseconds\. Give --time-unit"):
        read(tmp_path / "a.txt")
    assert_array_equal(read(tmp_path / "a.txt", time_unit="ms"), EVENTS)


@pytest.mark.parametrize("first_line", ["128 64", "%geometry:128,64", "t,x@128,y@64,on"])
def test_a_stated_sensor_is_used(first_line, tmp_path):
    (tmp_path / "a.txt").write_text(text(EVENTS, header=first_line + "\n"))
    assert open_recording(tmp_path / "a.txt").sensor == (128, 64)


@pytest.mark.parametrize("line", ["{t},{x},{y},{p}", "{x},{y},{p},{t}"])
def test_a_last_line_cut_short_is_left_out_with_a_notice(line, tmp_path, notices):
    (tmp_path / "a.csv").write_text(text(EVENTS, line, "")[:-3])
    assert_array_equal(read(tmp_path / "a.csv"), EVENTS[:-1])
    assert notices.text.count("cut short") == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("t,x,y,p\n", "holds no events"),
        ("t,x,y,p\nn/a,1,1,1\n9,1,1,1\n", "Line 2 does not have numbers"),
        (CLEAN + "#DIV/0!,1,1,1\n", "Line 62 does not have numbers"),
        (CLEAN + "300000,1,1\n" + "300001,1,1,1\n", "Line 62 does not"),
        (CLEAN + "300000,1,1,1,1\n", "Line 62 does not"),
        (CLEAN + "300000,4,1,7\n", "Line 62: polarity must be"),
        (CLEAN + "nan,4,1,1\n", "Line 62: A time"),
        (text(EVENTS, "1,{t},{x},{y},{p}", ""), "has 5 columns"),
        ("t_us;x;y;p\n17.612;1;1;1\n", "separator of thousands"),
        ("".join(f"{n // 500} 5 5 1\n" for n in range(2000)), "--time-unit"),
        (CLEAN + "1" * 2_000_000, "more than 10000 characters"),
        (CLEAN.encode("utf-16").decode("latin-1"), "save it as UTF-8"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_fault_is_named(content, cause, tmp_path):
    (tmp_path / "a.csv").write_text(content, "latin-1")
    with pytest.raises(UserError, match=cause):
        read(tmp_path / "a.csv")
