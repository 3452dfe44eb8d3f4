"""Small, invented files in the layouts of football-data.co.uk and tennis-data.co.uk."""

import csv
import io

import openpyxl

FOOTBALL = """\
Div,Date,HomeTeam,AwayTeam,FTHG,FTAG,FTR,B365H,B365D,B365A,VCH,VCD,VCA,AvgH,AvgD,AvgA
E1,02/09/23,Northport,Málaga Vieja,2,0,H,1.8,3.6,4.5,1.85,3.5,4.4,1.8,3.5,4.4
E0,13/08/23,Westham Mills,Eastbury,1,1,D,2.5,3.2,2.9,,,,2.5,3.2,2.9
E0,02/09/23,Southgate,Köln Süd,0,3,A,1.125,9,21,1.14,8.5,19,1.1,9,20
E0,02/09/23,Eastbury,Northport,1,0,H,2.1,3.3,3.6,0,0,0,2.1,3.3,3.6
E0,20/09/23,Köln Süd,Eastbury,,,,3,3.25,2.4,3.1,3.2,2.38,3,3.2,2.4
"""
TENNIS = """\
Tournament,Date,Winner,Loser,W1,L1,B365W,B365L,B&WW,B&WL,MaxW,MaxL
Open,2013-01-02,Z,Y,6,3,1.5,2.5,"2.,3",2.4,1.6,2.6
Cup,2013-01-02,A,B,6,3,1,21,1.01,15,1.01,21
Open,2013-01-01,Y,X,6,3,3,1.36,2.9,1.4,3,1.4
"""


def parse_rows(text):
    return list(csv.reader(io.StringIO(text)))


def format_rows(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def write_file(directory, content, name="odds.csv"):
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_workbook(directory, **sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(directory / "odds.xlsx")
    return directory / "odds.xlsx"
