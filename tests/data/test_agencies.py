"""Made-up values in the layouts that agencies publish."""

import numpy as np
import pytest

from tailrace import read
from tailrace.data.series import pick_column

NAN = np.nan
FILES = {
    "USGS peaks": (
        "# Codes(peak_cd):\n#   7 ... Historic\n#\n"
        "agency_cd\tsite_no\tpeak_dt\tpeak_tm\tpeak_va\tpeak_cd\tgage_ht\n"
        "5s\t15s\t10d\t6s\t8s\t33s\t8s\n"
        "USGS\t01000000\t1889-00-00\t\t46000\t7,Bm\t\n"
        "USGS\t01000000\t2003-02-23\t19:30\t9999\t\t15.08\n"
        "USGS\t01000000\t2003-12-12\t\t5790\t5\t13.99\n",
        "peak_va",
        {"1889-01-01": NAN, "2003-02-23": 9999, "2003-12-12": 5790},
        {"incomplete_dates", "historic_peaks", "qualified_values"},
    ),
    "USGS daily values": (
        "#     e  Value has been estimated.\n"
        "agency_cd\tsite_no\tdatetime\t7_00060_00003\t7_00060_00003_cd\n5s\t15s\t20d\t14n\t10s\n"
        "USGS\t01000000\t2020-01-01\tIce\tP\nUSGS\t01000000\t2020-01-02\t410\tA:e\n"
        "USGS\t01000000\t2020-01-03\t395\tA\n",
        None,
        {"2020-01-01": NAN, "2020-01-02": 410, "2020-01-03": 395},
        {"unmeasured_values", "qualified_values"},
    ),
    "GSOD": (
        '"STATION","DATE","NAME","MAX","MAX_ATTRIBUTES"\n'
        '"01000099999","2020-01-01","A, NO","  31.3","*"\n'
        '"01000099999","2020-01-02","A, NO","9999.9"," "\n'
        '"01000099999","2020-01-03","A, NO","  28.0"," "\n',
        "max",
        {"2020-01-01": 31.3, "2020-01-02": NAN, "2020-01-03": 28},
        {"missing_code"},
    ),
    "GHCN daily": (
        '"STATION","DATE","PRCP","PRCP_ATTRIBUTES"\n'
        '"US1","2020-01-01","0.45",",,W,2400"\n"US1","2020-01-02","9.10",",O,W,2400"\n',
        None,
        {"2020-01-01": 0.45, "2020-01-02": NAN},
        {"disowned_values"},
    ),
    "NOAA traces": (
        "Date,Precipitation\n2020-01-01,T\n2020-01-02,0.31\n2020-01-03,M\n",
        None,
        {"2020-01-01": 0, "2020-01-02": 0.31, "2020-01-03": NAN},
        {"traces"},
    ),
    "ECA&D": (
        "A DATASET, file created on: 21-12-2020\n\n24-28 RR   : Precipitation in 0.1 mm\n"
        "30-34 Q_RR : quality code for RR (0='valid'; 1='suspect'; 9='missing')\n\n"
        " STAID, SOUID,    DATE,   RR, Q_RR\n"
        "  1,  2,19610101,-9999,    9\n  1,  2,19610102,  103,    1\n  1,  2,19610103,   53, 0\n",
        None,
        {"1961-01-01": NAN, "1961-01-02": 103, "1961-01-03": 53},
        {"missing_code", "qualified_values", "scaled_units"},
    ),
    "DWD hourly": (
        "STATIONS_ID;MESS_DATUM;QN_8;  R1;eor\r\n"
        "   44;2007010122;    3;   0.4;eor\r\n   44;2007010123;    3;-999;eor\r\n"
        "   44;2007010200;    3;   0.0;eor\r\n\x1a",
        None,
        {"2007-01-01T22": 0.4, "2007-01-01T23": NAN, "2007-01-02T00": 0},
        {"missing_code"},
    ),
    "NRFA daily flow": (
        'station,id,39000\nstation,comment,"Weir, rebuilt"\ndata,last,1989-05-21\n'
        "1989-05-18,1.586\n1989-05-19,,M\n1989-05-20,1.498,E\n1989-05-21,1.451\n",
        "flow",
        {"1989-05-18": 1.586, "1989-05-19": NAN, "1989-05-20": 1.498, "1989-05-21": 1.451},
        {"qualified_values"},
    ),
    "NRFA annual maxima": (
        "[STATION NUMBER]\n39000\n[END]\n[AM Details]\nYear Type,Water Year,Oct\n[END]\n"
        "[AM Rejected]\n1951,1951\n[END]\n[AM Values]\n"
        "12 Jan 1952,   10.500,    1.200\n03 Nov 1952,   34.125,   -9.999\n"
        "09 Feb 1954,   21.250,    1.900\n[END]\n",
        "flow",
        {"1952-11-03": 34.125, "1954-02-09": 21.25},
        {"rejected_years"},
    ),
    "CO-OPS download": (
        '"Date","Time (GMT)","Verified (ft)"\n'
        '"2018/10/09","00:00","2.421"\n"2018/10/09","00:06","-"\n"2018/10/09","00:12","2.4"\n',
        "verified",
        {"2018-10-09T00:00": 2.421, "2018-10-09T00:06": NAN, "2018-10-09T00:12": 2.4},
        set(),
    ),
    "NDBC buoy": (
        "#YY  MM DD hh mm  WVHT   PRES\n#yr  mo dy hr mn     m    hPa\n"
        "2020 01 01 00 40  1.52 1013.2\n2020 01 01 01 40  1.61 9999.0\n"
        "2020 01 01 02 40  1.48 1012.0\n",
        "pres",
        {"2020-01-01T00:40": 1013.2, "2020-01-01T01:40": NAN, "2020-01-01T02:40": 1012},
        {"missing_code"},
    ),
    "GRDC": (
        "# Title: GRDC STATION DATA FILE\n# DATA\nYYYY-MM-DD;hh:mm; Value\n"
        "1980-01-01;--:--;   1120.000\n1980-01-02;--:--;   -999.000\n1980-01-03;--:--; 98.500\n",
        None,
        {"1980-01-01": 1120, "1980-01-02": NAN, "1980-01-03": 98.5},
        {"missing_code"},
    ),
    "Hub'Eau": (
        "code_station;date_obs_elab;resultat_obs_elab;date_prod;code_statut;code_methode\n"
        "F700;2020-01-01;4120.5;2021-03-01T10:00:00Z;16;8\n"
        "F700;2020-01-02;3980.0;2021-04-01T10:00:00Z;12;10\n",
        None,
        {"2020-01-01": 4120.5, "2020-01-02": 3980},
        set(),
    ),
    "eHYD": (
        "Messstelle:   ;Ort\nEinheit:   ;m³/s\nWerte:\n"
        "13.01.1980 00:00:00;  12,5\n14.01.1980 00:00:00; Lücke\n15.01.1980 00:00:00;  11,9\n",
        None,
        {"1980-01-13": 12.5, "1980-01-14": NAN, "1980-01-15": 11.9},
        set(),
    ),
    "Water Survey of Canada": (
        "Daily Discharge (m3/s) (PARAM = 1)\n ID,PARAM,Date,Value,SYM\n"
        "05AA001,1,1980/01/01,8.1,B\n05AA001,1,1980/01/02,7.9,\n05AA001,1,1980/01/03,8,\n",
        None,
        {"1980-01-01": 8.1, "1980-01-02": 7.9, "1980-01-03": 8},
        {"qualified_values"},
    ),
    "Yahoo": (
        "Price,Close,High,Volume\nTicker,^X,^X,^X\nDate,,,\n"
        "2010-01-04,1132.98,1133.8,3991400000\n2010-01-05,null,null,null\n"
        "2010-01-06,1137.14,1139.1,4972660000\n",
        "Close",
        {"2010-01-04": 1132.98, "2010-01-05": NAN, "2010-01-06": 1137.14},
        set(),
    ),
}


@pytest.mark.parametrize("agency", FILES)
def test_agency_layout(agency):
    text, column, expected, notices = FILES[agency]
    found = pick_column(read(text.encode()), column)
    np.testing.assert_array_equal(found.values, list(expected.values()))
    np.testing.assert_array_equal(found.times, np.array(list(expected), "datetime64[us]"))
    assert {notice.code for notice in found.notices} == notices


def test_a_code_is_explained_from_the_text_above_the_table():
    found = pick_column(read(FILES["USGS peaks"][0].encode(), keep_codes=True), "peak_va")
    assert found.values[0] == 46000
    assert "'7' on 1 (Historic)" in found.notices[-1].message
