"""Readers for labelled image directories: labels.jsonl, CCPD, YOLO and COCO."""
